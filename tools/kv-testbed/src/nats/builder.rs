use std::fs;

use anyhow::Result;
use nkeys::KeyPair;

use super::server::{CONFIG_FILE, CREDENTIALS_FILE};
use super::{Nats, NatsCluster, operator};
use crate::certificates::Certificates;
use crate::{Binary, Port, Process, Proxy, Version};

/// Settings for NATS servers. By default: JetStream on, plain TCP and no authentication.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NatsBuilder {
    pub(super) login: Login,
    pub(super) domain: Option<String>,
    lines: Vec<String>,
    storage_limit: Option<u64>,
    without_jetstream: bool,
    durable: bool,
    pub(super) current: bool,
    tls: bool,
    pub(super) proxied: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Login {
    #[default]
    Anonymous,
    Token(String),
    Password {
        user: String,
        password: String,
    },
    Nkey(KeyPair),
    Operator(KeyPair),
}

impl NatsBuilder {
    /// Adds text to the top level of the configuration file, such as `max_payload: 4096`.
    pub fn config(mut self, text: impl Into<String>) -> Self {
        self.lines.push(text.into());
        self
    }

    /// Requires a token.
    pub fn token(mut self, token: &str) -> Self {
        self.login = Login::Token(token.into());
        self
    }

    /// Requires a user and password.
    pub fn user(mut self, user: &str, password: &str) -> Self {
        self.login = Login::Password {
            user: user.into(),
            password: password.into(),
        };
        self
    }

    /// Requires a new user nkey; see [`Nats::nkey_seed`]. For a single server only.
    pub fn nkey(mut self) -> Self {
        self.login = Login::Nkey(KeyPair::new_user());
        self
    }

    /// Runs in operator mode; see [`Nats::credentials_file`]. For a single server only.
    pub fn operator(mut self) -> Self {
        self.login = Login::Operator(KeyPair::new_user());
        self
    }

    /// Requires TLS, with a certificate from a new private CA. For a single server only.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Names the JetStream domain.
    pub fn domain(mut self, domain: &str) -> Self {
        self.domain = Some(domain.into());
        self
    }

    /// Switches JetStream off.
    pub fn without_jetstream(mut self) -> Self {
        self.without_jetstream = true;
        self
    }

    /// Limits JetStream's file storage.
    pub fn storage_limit(mut self, bytes: u64) -> Self {
        self.storage_limit = Some(bytes);
        self
    }

    /// Syncs every write before it is acknowledged (`sync_interval: always`), to a folder in memory
    /// where there is room. Servers before 2.10 have no such setting and run without it.
    pub fn durable(mut self) -> Self {
        self.durable = true;
        self
    }

    /// Puts a [`Proxy`] before each server's client port. URLs lead to it, and a cluster does not
    /// tell clients of other addresses. A cluster's [routes](NatsCluster::routes_of) get some too.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Runs a [current](Binary::current_nats) server, whichever `KV_NATS_SERVER` names.
    pub fn current(mut self) -> Self {
        self.current = true;
        self
    }

    /// Starts one server.
    pub fn start(self) -> Result<Nats> {
        let binary = match self.current {
            true => Binary::current_nats()?,
            false => Binary::nats()?,
        };
        self.launch(binary)
    }

    /// Starts a cluster of three servers with these settings.
    pub fn start_cluster(self) -> Result<NatsCluster> {
        NatsCluster::launch(self)
    }

    /// Starts one server from this program.
    pub fn launch(self, binary: Binary) -> Result<Nats> {
        let process = Process::prepare(binary, self.durable)?;
        let port = Port::reserve()?;
        let proxy = self
            .proxied
            .then(|| Proxy::start(port.address()))
            .transpose()?;
        let certificates = self
            .tls
            .then(|| Certificates::create_in(process.folder()))
            .transpose()?;

        let mut lines = vec![format!("listen: \"{}\"", port.address())];
        if !self.without_jetstream {
            lines.push(self.jetstream_config(&process));
        }
        if let Some(Certificates {
            certificate, key, ..
        }) = &certificates
        {
            lines.push(format!(
                "tls {{ cert_file: {certificate:?}, key_file: {key:?}, timeout: 30 }}"
            ));
        }
        let authorization = |fields| format!("authorization {{ {fields}, timeout: 30 }}");
        lines.push(match &self.login {
            Login::Anonymous => String::new(),
            Login::Token(token) => authorization(format!("token: {token:?}")),
            Login::Password { user, password } => {
                authorization(format!("user: {user:?}, password: {password:?}"))
            }
            Login::Nkey(key) => authorization(format!("users: [{{ nkey: {} }}]", key.public_key())),
            Login::Operator(user) => {
                operator::configure(user, &process.folder().join(CREDENTIALS_FILE))?
            }
        });
        lines.extend(self.lines.iter().cloned());
        fs::write(process.folder().join(CONFIG_FILE), lines.join("\n") + "\n")?;

        let nats = Nats {
            process,
            port,
            proxy,
            certificates,
            settings: self,
        };
        nats.restart()?;
        Ok(nats)
    }

    fn jetstream_config(&self, process: &Process) -> String {
        let mut fields = vec![format!("store_dir: {:?}", process.data_folder())];
        fields.extend(
            self.domain
                .iter()
                .map(|domain| format!("domain: {domain:?}")),
        );
        fields.extend(
            self.storage_limit
                .map(|bytes| format!("max_file_store: {bytes}")),
        );
        if self.durable && process.version() >= Version::new(2, 10, 0) {
            fields.push("sync_interval: always".into());
        }
        format!("jetstream {{ {} }}", fields.join(", "))
    }
}
