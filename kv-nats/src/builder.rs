//! Opening a store.

use crate::backend::Nats;
use crate::compaction;
use crate::dialer::{Dialer, flag, is_subject_character};
use crate::jetstream::Stream;
use crate::link::Link;
use crate::settings::{Settings, Shape};
use crate::streams::{Part, Streams};
use async_nats::Client;
use kv_core::backend::StoreUrl;
use kv_core::{Bucket, Error, Options, Result, Store};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const PARAMETERS: [&str; 12] = [
    "bucket",
    "ca",
    "cert",
    "domain",
    "durability",
    "inbox_prefix",
    "key",
    "max_bytes",
    "read_only",
    "replicas",
    "sync_interval",
    "tls_first",
];
const MAX_REPLICAS: u8 = 5;
const DEFAULT_SYNC_INTERVAL: Duration = Duration::from_secs(120);

/// Opens the default bucket at `url`, creating it if it is missing. See [`Builder::new`].
pub async fn open(url: impl AsRef<str>) -> Result<Store> {
    Builder::new(url).open().await
}

/// The settings for opening a store on NATS.
///
/// ```no_run
/// use kv_core::{Bucket, Options};
///
/// # #[tokio::main] async fn main() -> kv_core::Result<()> {
/// let store = kv_nats::Builder::new("tls://nats1:4222,nats2:4222,nats3:4222")
///     .options(Options::new().bucket(Bucket::new("billing")?))
///     .credentials_file("worker.creds")
///     .open()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    server: Server,
    options: Options,
    credentials_file: Option<PathBuf>,
    replicas: Option<u8>,
    domain: Option<String>,
    sync_interval: Option<Duration>,
    read_only: Option<bool>,
    accepts_losses: Option<bool>,
}

#[derive(Clone)]
enum Server {
    Url(Result<StoreUrl>),
    Client(Client),
}

impl Builder {
    /// Connects to `nats://[USER:PASSWORD@|TOKEN@]HOST[:PORT],…`, or the same with `tls://`, `ws://`
    /// or `wss://`. A URL without a scheme is taken as `nats://`.
    ///
    /// | Parameter | Meaning |
    /// |---|---|
    /// | `bucket=NAME` | The bucket, unless [`Self::options`] names one |
    /// | `replicas=N` | See [`Self::replicas`] |
    /// | `max_bytes=N` | The size limit of a new bucket's streams, for an account that requires one |
    /// | `domain=NAME` | See [`Self::domain`] |
    /// | `sync_interval=always`, or such as `2m` | See [`Self::sync_interval`] |
    /// | `durability=server` | See [`Self::accept_losses`] |
    /// | `read_only=true` | See [`Self::read_only`] |
    /// | `ca=PATH` | Requires TLS, and trusts the certificates in this PEM file |
    /// | `cert=PATH&key=PATH` | Requires TLS, and presents the client certificate in these PEM files |
    /// | `tls_first=true` | Starts TLS at once, for a server with `handshake_first` |
    /// | `inbox_prefix=SUBJECT` | Where answers come, for a user who may not subscribe to `_INBOX.>` |
    pub fn new(url: impl AsRef<str>) -> Self {
        let url = url.as_ref().trim();
        Self::with(Server::Url(match url.contains("://") {
            true => url.parse(),
            false => format!("nats://{url}").parse(),
        }))
    }

    /// Uses a client that is already connected, for settings that a URL cannot give.
    ///
    /// The server's refusals for lack of permission reach only that client's own event callback,
    /// so here they show as timeouts. If its user may not write, set [`Self::read_only`].
    pub fn from_client(client: Client) -> Self {
        Self::with(Server::Client(client))
    }

    fn with(server: Server) -> Self {
        Self {
            server,
            options: Options::new(),
            credentials_file: None,
            replicas: None,
            domain: None,
            sync_interval: None,
            read_only: None,
            accepts_losses: None,
        }
    }

    /// The bucket, the timeout and the other settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Logs in with a `.creds` file, a file that has a user's nkey seed, or a JSON file of the form
    /// `{"nkey":{"seed":"S…"}}`.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// How many servers hold a new bucket, from 1 to 5. The default is 3 on a cluster. An existing
    /// bucket stays as it is.
    pub fn replicas(mut self, replicas: u8) -> Self {
        self.replicas = Some(replicas);
        self
    }

    /// The JetStream domain that holds the bucket, such as the hub's when connecting to a leaf.
    pub fn domain(mut self, domain: impl Into<String>) -> Self {
        self.domain = Some(domain.into());
        self
    }

    /// The server's own `sync_interval`, which clients cannot ask for: two minutes by default, and
    /// zero for `always`. When compaction copies an entry, it keeps the original a quarter longer
    /// than this.
    pub fn sync_interval(mut self, interval: Duration) -> Self {
        self.sync_interval = Some(interval);
        self
    }

    /// Whether to never write: not for callers, who get [`ReadOnly`](kv_core::ErrorKind::ReadOnly),
    /// and not to create the bucket, compact it, record an expiry or confirm a read. With
    /// replicas, a read can then be old in the instant when a frozen leader wakes.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = Some(read_only);
        self
    }

    /// Whether to write even to a bucket that is set up to lose entries: one that is kept in one
    /// server's memory, or that discards its oldest entries at a size limit. Otherwise such a write
    /// gives [`Unsupported`](kv_core::ErrorKind::Unsupported).
    pub fn accept_losses(mut self, accept: bool) -> Self {
        self.accepts_losses = Some(accept);
        self
    }

    /// Connects, and opens the bucket, creating it if it is missing.
    pub async fn open(self) -> Result<Store> {
        let url = self.url()?;
        let bucket = url.map(StoreUrl::bucket).transpose()?.flatten();
        let options = self.options.clone().or_bucket(bucket);
        let (name, domain, shape) = (
            options.get_bucket(),
            self.chosen_domain(url)?,
            self.shape(url)?,
        );
        let sync_interval = (self.sync_interval).map_or_else(|| sync_interval(url), Ok)?;
        let in_url = || url.map_or(Ok(false), |url| flag(url, "read_only"));
        let read_only = self.read_only.map_or_else(in_url, Ok)?;
        let accepts_losses = (self.accepts_losses).map_or_else(|| accepts_losses(url), Ok)?;
        let until = Instant::now() + options.backend_timeout();
        let link = Box::pin(self.link(Stream::advisory_topics(name), until)).await?;
        let context = format!("cannot open the bucket {name} through {}", link.name);
        let settings = Settings::new(&options, shape, read_only, sync_interval, accepts_losses);
        let opened = Box::pin(Streams::open(link, name, domain, settings, until));
        let streams = opened.await.map_err(|error| error.context(context))?;
        Box::pin(compaction::help_while_opening(&streams, until)).await;
        Ok(Store::new(Arc::new(Nats::start(streams)), options))
    }

    /// The key-value buckets of the account, in order, whoever made them. It creates nothing.
    pub async fn buckets(self) -> Result<Vec<Bucket>> {
        let domain = self.chosen_domain(self.url()?)?;
        let until = Instant::now() + self.options.backend_timeout();
        let link = Box::pin(self.link(Vec::new(), until)).await?;
        let context = format!("cannot list the buckets of {}", link.name);
        let any = Stream::new(link.into(), &Bucket::default(), Part::Cluster, domain);
        let buckets = any.buckets(until).await;
        buckets.map_err(|fault| Error::from(fault).context(context))
    }

    fn url(&self) -> Result<Option<&StoreUrl>> {
        let Server::Url(url) = &self.server else {
            return Ok(None);
        };
        let url = url.as_ref().map_err(Error::clone)?;
        url.allow_parameters(&PARAMETERS).map(|()| Some(url))
    }

    async fn link(&self, advisory_topics: Vec<String>, until: Instant) -> Result<Link> {
        match (self.server.clone(), self.credentials_file.clone()) {
            (Server::Url(url), file) => {
                let dialer = Dialer::new(url?, file, self.options.get_timeout())?;
                Link::dial(dialer, advisory_topics, until).await
            }
            (Server::Client(client), None) => Link::adopt(client, advisory_topics).await,
            (Server::Client(_), Some(_)) => {
                let message = "a client that is already connected takes no credentials file";
                Err(Error::invalid(message))
            }
        }
    }

    /// A setter wins over the URL.
    fn shape(&self, url: Option<&StoreUrl>) -> Result<Shape> {
        let parameter = |name| url?.parameter(name);
        // What is no number is refused as 0 is.
        let replicas = (self.replicas).or(parameter("replicas").map(|it| it.parse().unwrap_or(0)));
        let max_bytes = parameter("max_bytes").map(|it| it.parse().unwrap_or(0));
        if replicas.is_some_and(|it| !(1..=MAX_REPLICAS).contains(&it)) {
            let message = format!("replicas must be a number from 1 to {MAX_REPLICAS}");
            return Err(Error::invalid(message));
        } else if max_bytes.is_some_and(|it| !(1..=i64::MAX as u64).contains(&it)) {
            return Err(Error::invalid("max_bytes must be a number above 0"));
        }
        Ok(Shape {
            replicas,
            max_bytes,
        })
    }

    fn chosen_domain(&self, url: Option<&StoreUrl>) -> Result<Option<String>> {
        let domain = (self.domain.as_deref()).or(url.and_then(|url| url.parameter("domain")));
        let is_word =
            |it: &str| (1..=255).contains(&it.len()) && it.chars().all(is_subject_character);
        if domain.is_some_and(|it| !is_word(it)) {
            let message = "a JetStream domain is one word of up to 255 bytes, without . * or >";
            return Err(Error::invalid(message));
        }
        Ok(domain.map(str::to_owned))
    }
}

fn sync_interval(url: Option<&StoreUrl>) -> Result<Duration> {
    match url.and_then(|url| url.parameter("sync_interval")) {
        None => Ok(DEFAULT_SYNC_INTERVAL),
        Some(text) if text.eq_ignore_ascii_case("always") => Ok(Duration::ZERO),
        Some(text) => kv_core::parse_duration(text)
            .map_err(|error| error.context("sync_interval must be always, or a duration")),
    }
}

fn accepts_losses(url: Option<&StoreUrl>) -> Result<bool> {
    match url.and_then(|url| url.parameter("durability")) {
        None => Ok(false),
        Some(text) if text.eq_ignore_ascii_case("full") => Ok(false),
        Some(text) if text.eq_ignore_ascii_case("server") => Ok(true),
        Some(_) => Err(Error::invalid("durability must be full or server")),
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Client(_) => f.write_str("Client"),
        }
    }
}
