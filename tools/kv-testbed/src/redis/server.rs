use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::builder::Transport;
use super::resp::Connection;
use super::{RedisBuilder, Reply};
use crate::certificates::Certificates;
use crate::{Port, Process, Proxy, url, wait_for};

/// The name and password of the user that administers each server.
pub(super) const ADMIN: &str = "testbed";
pub(super) const CONFIG_FILE: &str = "redis.conf";
pub(super) const SOCKET_FILE: &str = "redis.sock";

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Standalone,
    ClusterNode,
    Sentinel,
}

/// A running Redis server. `kill`, `pause`, `resume` and `data_folder` come from [`Process`].
#[derive(Debug)]
pub struct Redis {
    pub(super) process: Process,
    pub(super) port: Port,
    pub(super) _bus: Port,
    pub(super) proxy: Option<Proxy>,
    pub(super) certificates: Option<Certificates>,
    pub(super) role: Role,
    pub(super) settings: RedisBuilder,
}

impl Redis {
    /// Starts a server with the default settings.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// Settings for a server, a replica, a Sentinel deployment or a Cluster.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// The store URL, with the user, password and CA that the server needs.
    pub fn url(&self) -> String {
        match self.settings.transport {
            Transport::UnixSocket => {
                format!(
                    "redis+unix://{}{}",
                    self.login(),
                    url::path(&self.socket_file())
                )
            }
            Transport::Tcp | Transport::Tls => self.url_at(self.public_address()),
        }
    }

    /// Like [`url`](Self::url), but leading through `proxy`.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.address())
    }

    /// Where the server itself listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The proxy before a server that was built [`proxied`](RedisBuilder::proxied).
    pub fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref()
    }

    /// The server's Unix socket.
    pub fn socket_file(&self) -> PathBuf {
        self.folder().join(SOCKET_FILE)
    }

    /// The certificate of the CA, if the server uses TLS.
    pub fn ca_file(&self) -> Option<&Path> {
        self.certificates.as_ref().map(|files| files.ca.as_path())
    }

    /// Runs one command on a new connection with every permission. An error reply is an `Err`.
    pub fn command(&self, words: &[impl AsRef<[u8]>]) -> Result<Reply> {
        self.connect()?.call(words)
    }

    /// Like [`command`](Self::command), in the database with this number.
    pub fn command_in(&self, database: u32, words: &[impl AsRef<[u8]>]) -> Result<Reply> {
        let mut connection = self.connect()?;
        connection.call(&["SELECT", &database.to_string()])?;
        connection.call(words)
    }

    /// Kills the server if it runs, starts it on the same port and folder, and waits until it has
    /// loaded its data.
    pub fn restart(&self) -> Result<()> {
        let arguments: &[&str] = match self.role {
            Role::Sentinel => &[CONFIG_FILE, "--sentinel"],
            Role::Standalone | Role::ClusterNode => &[CONFIG_FILE],
        };
        self.process.launch(arguments, || {
            let loading = self.command(&["INFO"])?.field("loading") == Some("1");
            ensure!(!loading, "it is still loading");
            Ok(())
        })
    }

    /// Breaks a replica's link to its primary, and keeps it from making another. It still answers
    /// clients, sentinels and its Cluster, and so can be promoted.
    pub fn cut_replication(&self) -> Result<()> {
        self.command(&["CONFIG", "SET", "masterauth", "withdrawn"])?;
        self.command(&["CLIENT", "KILL", "TYPE", "master"])
            .map(drop)
    }

    /// Undoes [`cut_replication`](Self::cut_replication).
    pub fn restore_replication(&self) -> Result<()> {
        self.command(&["CONFIG", "SET", "masterauth", ADMIN])?;
        // A sentinel that promoted it meanwhile has had it save the wrong password.
        self.command(&["CONFIG", "REWRITE"]).map(drop)
    }

    /// The name of the history that the server follows, and how far it has come.
    pub(super) fn replication_offset(&self) -> Result<(String, u64)> {
        let info = self.command(&["INFO", "replication"])?;
        let field = |name| info.field(name).context("INFO lacks a field");
        let history = field("master_replid")?.to_owned();
        Ok((history, field("master_repl_offset")?.parse()?))
    }

    pub(super) fn wait_until_replicating(&self) -> Result<()> {
        wait_for("the replica to catch up", || {
            self.expect(&["INFO", "replication"], "master_link_status", "up")
        })
    }

    /// Fails unless the reply to `command` has the line `field:value`.
    pub(super) fn expect(&self, command: &[&str], field: &str, value: &str) -> Result<()> {
        let reply = self.command(command)?;
        let found = reply.field(field);
        ensure!(found == Some(value), "{field} is {found:?}");
        Ok(())
    }

    /// Where clients are sent.
    pub(super) fn public_address(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.address(), Proxy::address)
    }

    pub(super) fn login(&self) -> String {
        let login = self.settings.login.as_ref();
        login
            .map(|(user, password)| url::login(&[user, password]))
            .unwrap_or_default()
    }

    fn url_at(&self, address: impl Display) -> String {
        match self.ca_file() {
            Some(ca) => format!("rediss://{}{address}?ca={}", self.login(), url::path(ca)),
            None => format!("redis://{}{address}", self.login()),
        }
    }

    fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.socket_file())?;
        connection.call(&["AUTH", ADMIN, ADMIN])?;
        Ok(connection)
    }
}

impl Deref for Redis {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
