use crate::Durability;
use crate::attach::{Attaching, Purpose};
use crate::backend::RedisBackend;
use crate::credentials::Credentials;
use crate::format::Keys;
use crate::net::{Deployment, Effort, Link, Terms, Topology};
use crate::shard::{Settings, Shard};
use crate::url::Target;
use futures::future::{OptionFuture, try_join_all};
use kv_core::backend::Secret;
use kv_core::limits::MAX_SHARDS;
use kv_core::{Access, Bucket, Error, Options, Result, Store};
use parking_lot::Mutex;
use redis::{Client, ConnectionInfo};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

/// Opens a store with settings other than the defaults.
///
/// ```no_run
/// use kv_core::{Bucket, Options};
///
/// # async fn example() -> kv_core::Result<()> {
/// let store = kv_redis::Builder::new("redis+cluster://10.0.0.1,10.0.0.2")
///     .options(Options::new().bucket(Bucket::new("billing")?))
///     .credentials_file("/run/secrets/redis.json")
///     .shards(6)
///     .open()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a builder does nothing until it is opened"]
pub struct Builder {
    source: Source,
    options: Options,
    credentials_file: Option<PathBuf>,
    durability: Option<Durability>,
    shards: Option<usize>,
    wait_replicas: Option<u32>,
}

#[derive(Debug, Clone)]
enum Source {
    Url(Secret),
    Client(Box<Client>),
    ClusterNodes(Vec<Client>),
}

impl Builder {
    /// For the servers at `url`. The [crate's docs](crate#urls) give the forms.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self::of(Source::Url(Secret::new(url.as_ref())))
    }

    /// For one server, with the address, credentials, database and TLS settings of your own client.
    /// The store makes its own connections. For TLS it leaves the choice of a rustls provider to the
    /// driver, as your client does.
    pub fn from_client(client: Client) -> Self {
        Self::of(Source::Client(Box::new(client)))
    }

    /// Like [`Self::from_client`], with clients for one or more nodes of a Cluster. The other nodes
    /// are reached with the same settings.
    pub fn from_cluster_nodes(nodes: impl IntoIterator<Item = Client>) -> Self {
        Self::of(Source::ClusterNodes(nodes.into_iter().collect()))
    }

    fn of(source: Source) -> Self {
        Self {
            source,
            options: Options::new(),
            credentials_file: None,
            durability: None,
            shards: None,
            wait_replicas: None,
        }
    }

    /// The bucket, timeout and other settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// A JSON file with `"password"` and perhaps `"username"`, which replace those in the URL.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// What to ask of the servers, in place of the URL's `durability`. The default is
    /// [`Durability::Full`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = Some(durability);
        self
    }

    /// How many shards a new bucket gets, from 1 to 1,024, in place of the URL's `shards`. The
    /// default is 1. More spread the scopes over the nodes of a Cluster.
    ///
    /// An existing bucket keeps its count, and asking for another is an error. On a Cluster, a
    /// handle that may create the bucket must give it under [`Durability::Server`].
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = Some(shards);
        self
    }

    /// The fewest replicas that must have a write, in place of the URL's `wait_replicas`. While
    /// fewer are up, writes fail. The default is 0.
    ///
    /// It is seldom needed: a write already waits for every replica that could be promoted, unless
    /// the durability is [`Durability::None`].
    pub fn wait_replicas(mut self, replicas: u32) -> Self {
        self.wait_replicas = Some(replicas);
        self
    }

    /// Connects. By default it creates the bucket if that is missing.
    pub async fn open(mut self) -> Result<Store> {
        let mut target = self.target().await?;
        self.options = self.options.or_bucket(target.bucket.take());
        let wanted = self.shards.or(target.shards);
        if let Some(count) = wanted.filter(|count| !(1..=MAX_SHARDS).contains(count)) {
            let message = format!("a bucket has 1 to {MAX_SHARDS} shards, not {count}");
            return Err(Error::invalid(message));
        }
        let (bucket, timeout) = (self.options.get_bucket(), self.options.backend_timeout());
        let access = self.options.get_access();
        let history = (self.options.get_history()).filter(|_| access != Access::ReadOnly);
        let durability = self.durability.or(target.durability).unwrap_or_default();
        // One node may come back empty while the others keep their shards. A guess at the count
        // would then make a second bucket beside the one that open handles go on using.
        if matches!(target.topology, Topology::Cluster(_))
            && durability == Durability::Server
            && access == Access::Create
            && wanted.is_none()
        {
            return Err(Error::invalid(format!(
                "with durability={durability}, a Cluster can lose the bucket's shard count: add \
                 shards=N to the URL, with the count that `kv info` shows, or 1 for a new bucket"
            )));
        }

        let effort = Effort::within(timeout).connecting_once();
        let keys = Keys::new(bucket, 0, 1);
        let link = self.link(target, durability, &keys).await?;
        let mut settings = Settings {
            bucket: bucket.clone(),
            access,
            shards: wanted.unwrap_or(1),
            timeout,
            durability,
            history: Mutex::new(history.unwrap_or_default()),
            failure: OnceLock::new(),
            has_warned: AtomicBool::new(false),
            checkpoints: OnceLock::new(),
        };
        let attaching = Attaching::first(access).send(&link, &keys, &settings, effort);
        let attached = attaching.await?.ok_or_else(|| settings.not_found())?;
        let count = attached.state.shards;
        if let Some(wanted) = wanted.filter(|wanted| *wanted != count) {
            return Err(Error::invalid(format!(
                "the bucket {bucket} was created with shards={count}, which cannot change to \
                 {wanted}: give shards={count}, or choose another bucket"
            )));
        }

        settings.shards = count;
        let shards = Shard::all(settings, link);
        shards[0].adopt(&attached)?;
        // Otherwise the other shards are left until they are used, so that one node of a Cluster
        // cannot keep the store from opening.
        if let Some(history) = history {
            *shards[0].settings.history.lock() = history;
            shards[0].require(Purpose::SetBounds, effort).await?;
        }
        if history.is_some() || attached.is_new {
            let others = shards.iter().skip(1);
            try_join_all(others.map(|shard| shard.require(Purpose::SetBounds, effort))).await?;
        }
        let backend = Arc::new(RedisBackend::new(shards));
        Ok(Store::new(backend, self.options))
    }

    /// The servers' buckets, in order. It creates nothing. It goes through the names of all keys,
    /// with `SCAN`.
    pub async fn buckets(self) -> Result<Vec<Bucket>> {
        let (target, keys) = (self.target().await?, Keys::new(&Bucket::default(), 0, 1));
        // Nothing is written, so any server will do.
        let link = self.link(target, Durability::None, &keys).await?;
        let mut buckets = BTreeSet::new();
        for primary in link.primaries().await? {
            let keys = primary.keys(Keys::OF_ANY_BUCKET).await?;
            buckets.extend(keys.iter().filter_map(|key| Keys::bucket_of(key)));
        }
        Ok(Vec::from_iter(buckets))
    }

    async fn link(&self, target: Target, durability: Durability, keys: &Keys) -> Result<Link> {
        let terms = Terms {
            timeout: self.options.backend_timeout(),
            durability,
            least_replicas: self.wait_replicas.or(target.wait_replicas).unwrap_or(0),
            tls: target.tls,
            seed_names: target.topology.seed_names(),
        };
        Deployment::find(target.topology, keys.data(), terms).await
    }

    async fn target(&self) -> Result<Target> {
        let login = self.credentials_file.as_deref().map(Credentials::read);
        let login = OptionFuture::from(login).await.transpose()?;
        let server = |client: &Client| -> ConnectionInfo {
            let info = client.get_connection_info().clone();
            let Some(login) = &login else { return info };
            let settings = login.apply_to(info.redis_settings().clone());
            info.set_redis_settings(settings)
        };
        let topology = match &self.source {
            Source::Url(url) => return Target::parse(url.expose(), login.as_ref()).await,
            Source::Client(client) => Topology::Single(server(client)),
            Source::ClusterNodes(nodes) => Topology::Cluster(nodes.iter().map(server).collect()),
        };
        Ok(Target {
            topology,
            tls: None,
            bucket: None,
            durability: None,
            shards: None,
            wait_replicas: None,
        })
    }
}
