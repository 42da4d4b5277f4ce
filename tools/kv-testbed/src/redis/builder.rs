use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::Result;

use super::server::{ADMIN, CONFIG_FILE, Redis, Role, SOCKET_FILE};
use super::{RedisCluster, RedisSentinel};
use crate::certificates::{Certificate, Certificates, Issued};
use crate::{Binary, Port, Process, Proxy};

/// Settings for Redis servers. By default: plain TCP, no password, and every write synced
/// before it is acknowledged, to a folder in memory where there is room.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RedisBuilder {
    /// The user, empty for the default one, and the password.
    pub(super) login: Option<(String, String)>,
    pub(super) transport: Transport,
    pub(super) proxied: bool,
    stock: bool,
    simulated: bool,
    certificate: Certificate,
    /// Shared by the servers of one deployment.
    issued: Arc<OnceLock<Issued>>,
    lines: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Transport {
    #[default]
    Tcp,
    Tls,
    UnixSocket,
}

impl RedisBuilder {
    /// Adds a line to `redis.conf`, such as `maxmemory 2mb`. It overrides this crate's defaults.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Requires a password of the default user.
    pub fn password(mut self, password: &str) -> Self {
        self.login = Some((String::new(), password.into()));
        self.config(format!("requirepass {password:?}"))
    }

    /// Switches the default user off and adds one with these ACL rules, such as
    /// `~* &* +@all -@dangerous -@admin`.
    pub fn acl_user(mut self, user: &str, password: &str, rules: &str) -> Self {
        self.login = Some((user.into(), password.into()));
        let password = format!(">{password}");
        self.config("user default off")
            .config(format!("user {user} on {password:?} {rules}"))
    }

    /// Serves clients on a Unix socket instead of TCP. For a single server only.
    pub fn unix_socket(mut self) -> Self {
        self.transport = Transport::UnixSocket;
        self
    }

    /// Serves clients over TLS, with a certificate from a new private CA.
    pub fn tls(self) -> Self {
        self.tls_with(Certificate::default())
    }

    /// Serves clients over TLS. All servers of a Sentinel deployment or a Cluster present the same
    /// certificate, and the deployment's `url` does not lead to them.
    pub fn tls_with(mut self, certificate: Certificate) -> Self {
        self.transport = Transport::Tls;
        self.certificate = certificate;
        self
    }

    /// Syncs every write before it is acknowledged, which is the default.
    pub fn durable(mut self) -> Self {
        self.stock = false;
        self
    }

    /// Keeps no append-only file, like a Redis that nobody has configured: a restart goes back to
    /// the last `SAVE`, or to nothing. A store needs `durability=server` or `none` in its URL.
    pub fn stock(mut self) -> Self {
        self.stock = true;
        self
    }

    /// Puts a [`Proxy`] before each server. URLs, Sentinel and Cluster all lead clients to it.
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Runs each server on a [`Machine`](crate::Machine) of its own.
    pub fn simulated(mut self) -> Self {
        self.simulated = true;
        self
    }

    /// Starts one server.
    pub fn start(self) -> Result<Redis> {
        self.launch(Role::Standalone)
    }

    /// Starts a read-only replica, and waits until it has caught up with `primary`.
    pub fn start_replica_of(self, primary: &Redis) -> Result<Redis> {
        let address = primary.public_address();
        let replica = self
            .config(format!("replicaof {} {}", address.ip(), address.port()))
            .start()?;
        replica.wait_until_replicating()?;
        Ok(replica)
    }

    /// Starts a primary and a replica with these settings, and three sentinels with no password.
    pub fn start_sentinel(self) -> Result<RedisSentinel> {
        RedisSentinel::launch(self)
    }

    /// Starts a Cluster of three primaries with these settings.
    pub fn start_cluster(self) -> Result<RedisCluster> {
        RedisCluster::launch(self)
    }

    /// Starts a Cluster of three primaries with a replica each, which takes over about three
    /// seconds after its primary stops answering.
    pub fn start_replicated_cluster(self) -> Result<RedisCluster> {
        RedisCluster::launch_replicated(self)
    }

    /// Starts one sentinel, which watches what its [`config`](Self::config) lines name.
    pub fn start_lone_sentinel(self) -> Result<Redis> {
        self.launch(Role::Sentinel)
    }

    /// Default settings, but for the transport and the certificate.
    pub(super) fn for_sentinels(&self) -> Self {
        Self {
            transport: self.transport,
            issued: self.issued.clone(),
            ..Self::default()
        }
    }

    fn issued(&self) -> Result<&Issued> {
        let new = self.certificate.issue()?;
        Ok(self.issued.get_or_init(|| new))
    }

    pub(super) fn launch(self, role: Role) -> Result<Redis> {
        let mut process = Process::prepare(Binary::redis()?, !self.stock)?;
        if self.simulated {
            process.simulate_machine()?;
        }
        let (port, bus) = Port::reserve_with_bus()?;
        let proxy = self
            .proxied
            .then(|| Proxy::start(port.address()))
            .transpose()?;
        let certificates = (self.transport == Transport::Tls)
            .then(|| self.issued()?.write_in(process.folder()))
            .transpose()?;

        let tcp_port = if self.transport == Transport::Tcp {
            port.number()
        } else {
            0
        };
        let mut lines = vec![
            "bind 127.0.0.1".into(),
            format!("port {tcp_port}"),
            format!("unixsocket {:?}", process.folder().join(SOCKET_FILE)),
            format!("dir {:?}", process.data_folder()),
            format!("user {ADMIN} on >{ADMIN} ~* &* +@all"),
        ];
        if let Some(Certificates {
            ca,
            certificate,
            key,
        }) = &certificates
        {
            lines.push(format!("tls-port {}\ntls-auth-clients no", port.number()));
            lines.push(format!(
                "tls-cert-file {certificate:?}\ntls-key-file {key:?}"
            ));
            lines.push(format!("tls-ca-cert-file {ca:?}"));
            lines.push("tls-replication yes".into());
            if let Role::ClusterNode = role {
                lines.push("tls-cluster yes".into());
            }
        }
        let public = proxy.as_ref().map_or(port.address(), Proxy::address);
        lines.extend(role_config(role, public, &bus));
        if !self.stock && !matches!(role, Role::Sentinel) {
            lines.push("appendonly yes\nappendfsync always".into());
        }
        lines.extend(self.lines.iter().cloned());
        fs::write(process.folder().join(CONFIG_FILE), lines.join("\n") + "\n")?;

        let redis = Redis {
            process,
            port,
            _bus: bus,
            proxy,
            certificates,
            role,
            settings: self,
        };
        redis.restart()?;
        Ok(redis)
    }
}

fn role_config(role: Role, public: SocketAddr, bus: &Port) -> Vec<String> {
    let data = format!(
        "save \"\"\nrepl-diskless-sync-delay 0\nmasteruser {ADMIN}\nmasterauth {ADMIN}\n\
         replica-announce-port {}",
        public.port()
    );
    let cluster = format!(
        "cluster-enabled yes\ncluster-announce-ip {}\ncluster-announce-port {}\n\
         cluster-announce-bus-port {}",
        public.ip(),
        public.port(),
        bus.number()
    );
    match role {
        Role::Standalone => vec![data],
        Role::ClusterNode => vec![data, cluster],
        Role::Sentinel => Vec::new(),
    }
}
