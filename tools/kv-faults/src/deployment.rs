use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use kv_testbed::{Machine, Nats, NatsCluster, Process, Proxy, Redis, RedisCluster, RedisSentinel};
use tempfile::TempDir;

use crate::http_servers::HttpServers;
use crate::{Safety, Target};

/// How many clients run at once.
pub(crate) const CLIENTS: usize = 4;

/// A target's servers or file. A single server has a proxy for each client, so that one can be cut
/// off while the others go on; in a cluster, each server has one.
pub(crate) enum Deployment {
    Memory,
    Sqlite(File),
    Redis(Box<Redis>, Vec<Proxy>),
    RedisSentinel(Box<RedisSentinel>),
    RedisCluster(RedisCluster),
    Nats(Box<Nats>, Vec<Proxy>),
    NatsCluster(NatsCluster),
    Http(Box<HttpServers>),
}

/// A SQLite file, on the machine of the processes that open it.
pub(crate) struct File {
    pub(crate) machine: Machine,
    pub(crate) folder: TempDir,
}

impl File {
    pub(crate) fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let machine = Machine::new(folder.path())?;
        Ok(Self { machine, folder })
    }

    pub(crate) fn url(&self) -> String {
        format!("sqlite:{}", self.folder.path().join("kv.db").display())
    }
}

/// A server of either kind.
#[derive(Clone, Copy)]
pub(crate) enum Server<'a> {
    Redis(&'a Redis),
    Nats(&'a Nats),
}

impl<'a> Server<'a> {
    pub(crate) fn process(self) -> &'a Process {
        match self {
            Self::Redis(redis) => redis,
            Self::Nats(nats) => nats,
        }
    }

    pub(crate) fn restart(self) -> Result<()> {
        match self {
            Self::Redis(redis) => redis.restart(),
            Self::Nats(nats) => nats.restart(),
        }
    }

    fn proxy(self) -> Option<&'a Proxy> {
        match self {
            Self::Redis(redis) => redis.proxy(),
            Self::Nats(nats) => nats.proxy(),
        }
    }
}

impl Deployment {
    pub(crate) fn start(target: Target, safety: Safety, program: &Path) -> Result<Self> {
        let redis = match (target, safety) {
            (Target::RedisStock, _) => Redis::builder().stock(),
            // Under `everysec`, what is unsynced at a power cut would be a matter of luck.
            (_, Safety::Off) => Redis::builder().config("appendfsync no"),
            (_, Safety::On) => Redis::builder(),
        };
        let nats = Nats::builder().durable();
        let proxies =
            |server| -> Result<_> { (0..CLIENTS).map(|_| Proxy::start(server)).collect() };
        Ok(match target {
            Target::Memory => Self::Memory,
            Target::Sqlite | Target::SqliteNormal => Self::Sqlite(File::new()?),
            Target::Http => {
                Self::Http(HttpServers::start(program, Target::Sqlite.query(safety))?.into())
            }
            Target::Redis | Target::RedisStock => {
                let server = redis.simulated().start()?;
                let proxies = proxies(server.address())?;
                Self::Redis(server.into(), proxies)
            }
            Target::RedisSentinel => Self::RedisSentinel(redis.proxied().start_sentinel()?.into()),
            Target::RedisCluster => Self::RedisCluster(redis.proxied().start_replicated_cluster()?),
            Target::Nats => {
                let server = nats.start()?;
                let proxies = proxies(server.address())?;
                Self::Nats(server.into(), proxies)
            }
            Target::NatsCluster => Self::NatsCluster(nats.proxied().start_cluster()?),
        })
    }

    /// The store URL for one of the clients, without its query.
    pub(crate) fn url(&self, client: usize) -> String {
        match self {
            Self::Memory => "memory:".into(),
            Self::Sqlite(file) => file.url(),
            Self::Http(servers) => servers.url(client),
            Self::Redis(server, proxies) => server.url_via(&proxies[client]),
            Self::RedisSentinel(sentinel) => sentinel.url(),
            Self::RedisCluster(cluster) => cluster.url(),
            Self::Nats(server, proxies) => server.url_via(&proxies[client]),
            Self::NatsCluster(cluster) => cluster.url(),
        }
    }

    /// The file that holds the data, if one does.
    pub(crate) fn file(&self) -> Option<&File> {
        match self {
            Self::Sqlite(file) => Some(file),
            Self::Http(servers) => Some(&servers.file),
            _ => None,
        }
    }

    /// The machine whose clock and disk the store uses.
    pub(crate) fn machine(&self) -> Result<&Machine> {
        match self {
            Self::Sqlite(file) => Ok(&file.machine),
            Self::Http(servers) => Ok(&servers.file.machine),
            Self::Redis(server, _) => server.machine(),
            _ => bail!("this deployment has no simulated machine"),
        }
    }

    /// The servers that hold data.
    pub(crate) fn servers(&self) -> Vec<Server<'_>> {
        match self {
            Self::Memory | Self::Sqlite(_) | Self::Http(_) => Vec::new(),
            Self::Redis(server, _) => vec![Server::Redis(server)],
            Self::RedisSentinel(sentinel) => sentinel.nodes().iter().map(Server::Redis).collect(),
            Self::RedisCluster(cluster) => cluster.nodes().iter().map(Server::Redis).collect(),
            Self::Nats(server, _) => vec![Server::Nats(server)],
            Self::NatsCluster(cluster) => cluster.nodes().iter().map(Server::Nats).collect(),
        }
    }

    pub(crate) fn proxies(&self) -> Vec<&Proxy> {
        match self {
            Self::Redis(_, proxies) | Self::Nats(_, proxies) => proxies.iter().collect(),
            Self::Http(servers) => servers.proxies.iter().collect(),
            _ => (self.servers().into_iter())
                .filter_map(Server::proxy)
                .collect(),
        }
    }

    /// Waits until the servers are fit for the next fault.
    pub(crate) fn settle(&self, bucket: &str) -> Result<()> {
        match self {
            Self::RedisSentinel(sentinel) => sentinel.wait_until_settled(),
            Self::RedisCluster(cluster) => cluster.wait_until_settled().or_else(|error| {
                // After a failover, a new primary has been seen to forget slots and stay down.
                eprintln!("reclaiming the Cluster's slots: {error:#}");
                cluster.reclaim_slots()?;
                cluster.wait_until_settled()
            }),
            Self::NatsCluster(cluster) => streams(bucket)
                .iter()
                .try_for_each(|stream| bring_up_to_date(cluster, stream)),
            _ => Ok(()),
        }
    }

    pub(crate) fn usage(&self, bucket: &str) -> Result<ServerUsage> {
        let mut usage = ServerUsage::default();
        if let Some(File { folder, .. }) = self.file() {
            for file in fs::read_dir(folder)? {
                usage.bytes += file?.metadata()?.len();
            }
        }
        for server in self.servers() {
            match server {
                Server::Redis(redis) => {
                    // A Cluster's replica would redirect the question.
                    let role = redis.command(&["ROLE"])?;
                    if role.items().first().and_then(|it| it.text()) != Some("master") {
                        continue;
                    }
                    for key in redis.command(&["KEYS", "*"])?.items() {
                        let key = key.text().context("a key is not text")?;
                        let size = redis.command(&["MEMORY", "USAGE", key, "SAMPLES", "0"])?;
                        usage.bytes += size.integer().unwrap_or_default().unsigned_abs();
                    }
                }
                Server::Nats(nats) => {
                    for stream in streams(bucket) {
                        let info = nats.request(&format!("$JS.API.STREAM.INFO.{stream}"), "")?;
                        let number = |name| info["state"][name].as_u64().context("it has no state");
                        usage.bytes += number("bytes")?;
                        usage.consumers += number("consumer_count")?;
                    }
                    break;
                }
            }
        }
        Ok(usage)
    }
}

/// A replica can stay behind for good, and the next fault would then be a second failure. So it is
/// restarted, as an operator would. The clients are held to every rule meanwhile.
fn bring_up_to_date(cluster: &NatsCluster, stream: &str) -> Result<()> {
    for _ in 0..2 {
        let Err(error) = cluster.wait_until_current(stream) else {
            return Ok(());
        };
        eprintln!("restarting the laggards of {stream}: {error:#}");
        (cluster.laggards(stream).into_iter()).try_for_each(Nats::restart)?;
    }
    cluster.wait_until_current(stream)
}

/// What a bucket takes up on its servers.
#[derive(Default)]
pub(crate) struct ServerUsage {
    /// In Redis's memory, in NATS's streams, or in SQLite's files.
    pub(crate) bytes: u64,
    /// NATS's consumers.
    pub(crate) consumers: u64,
}

/// The NATS streams that hold a bucket's cluster scope, and its others.
pub(crate) fn streams(bucket: &str) -> [String; 2] {
    [format!("KV_{bucket}"), format!("KVS_{bucket}")]
}
