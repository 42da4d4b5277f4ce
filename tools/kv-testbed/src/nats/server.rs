use std::fmt::Display;
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::NatsBuilder;
use super::builder::Login;
use super::protocol::Connection;
use crate::certificates::Certificates;
use crate::{Port, Process, Proxy, url};

pub(super) const CONFIG_FILE: &str = "nats.conf";
pub(super) const CREDENTIALS_FILE: &str = "user.creds";

/// A running NATS server. `kill`, `pause`, `resume`, `version` and `data_folder` come from
/// [`Process`].
#[derive(Debug)]
pub struct Nats {
    pub(super) process: Process,
    pub(super) port: Port,
    pub(super) proxy: Option<Proxy>,
    pub(super) certificates: Option<Certificates>,
    pub(super) settings: NatsBuilder,
}

impl Nats {
    /// Starts a server with the default settings.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// Settings for a server or a cluster.
    pub fn builder() -> NatsBuilder {
        NatsBuilder::default()
    }

    /// The store URL, with the token or password, CA and domain that the server needs.
    pub fn url(&self) -> String {
        self.url_at(self.public_address())
    }

    /// Like [`url`](Self::url), but leading through `proxy`.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.address())
    }

    /// Where the server itself listens for clients.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The proxy before a server that was built [`proxied`](NatsBuilder::proxied).
    pub fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref()
    }

    /// The certificate of the CA, if the server uses TLS.
    pub fn ca_file(&self) -> Option<&Path> {
        self.certificates.as_ref().map(|files| files.ca.as_path())
    }

    /// The user's `.creds` file, if the server runs in operator mode.
    pub fn credentials_file(&self) -> Option<PathBuf> {
        matches!(self.settings.login, Login::Operator(_))
            .then(|| self.folder().join(CREDENTIALS_FILE))
    }

    /// The seed of the user's nkey, if the server requires one.
    pub fn nkey_seed(&self) -> Option<String> {
        self.user_key()?.seed().ok()
    }

    /// The public half of the user's nkey, if the server requires one.
    pub fn nkey_public_key(&self) -> Option<String> {
        Some(self.user_key()?.public_key())
    }

    /// Makes one request of the JetStream API, such as `$JS.API.STREAM.INFO.KV_kv`. An error
    /// reply, or none within two seconds, is an `Err`. It cannot use TLS or nkeys.
    pub fn request(&self, subject: &str, body: &str) -> Result<Value> {
        ensure!(self.certificates.is_none(), "requests cannot use TLS");
        let login = match &self.settings.login {
            Login::Anonymous => json!({}),
            Login::Token(token) => json!({"auth_token": token}),
            Login::Password { user, password } => json!({"user": user, "pass": password}),
            Login::Nkey(_) | Login::Operator(_) => bail!("requests cannot use nkeys"),
        };
        Connection::open(self.address())?.request(login, subject, body)
    }

    /// Kills the server if it runs, starts it on the same port and folder, and waits until it
    /// accepts clients.
    pub fn restart(&self) -> Result<()> {
        let config = std::fs::read_to_string(self.folder().join(CONFIG_FILE))?;
        let ready = || match config.contains("handshake_first") {
            true => Ok(TcpStream::connect(self.address()).map(drop)?),
            false => Connection::open(self.address()).map(drop),
        };
        self.process.launch(&["--config", CONFIG_FILE], ready)
    }

    /// Where clients are sent.
    pub(super) fn public_address(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.address(), Proxy::address)
    }

    pub(super) fn url_at(&self, hosts: impl Display) -> String {
        let scheme = if self.certificates.is_some() {
            "tls"
        } else {
            "nats"
        };
        let login = match &self.settings.login {
            Login::Token(token) => url::login(&[token]),
            Login::Password { user, password } => url::login(&[user, password]),
            Login::Anonymous | Login::Nkey(_) | Login::Operator(_) => String::new(),
        };
        let ca = self.ca_file().map(|ca| format!("ca={}", url::path(ca)));
        let domain = self
            .settings
            .domain
            .as_ref()
            .map(|domain| format!("domain={domain}"));
        let query = url::join(ca.into_iter().chain(domain), "&");
        let separator = if query.is_empty() { "" } else { "?" };
        format!("{scheme}://{login}{hosts}{separator}{query}")
    }

    fn user_key(&self) -> Option<&nkeys::KeyPair> {
        match &self.settings.login {
            Login::Nkey(key) | Login::Operator(key) => Some(key),
            _ => None,
        }
    }
}

impl Deref for Nats {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
