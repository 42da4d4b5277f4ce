//! Opening a store.

use crate::backend::Nats;
use crate::compaction;
use crate::dialer::Dialer;
use crate::jetstream::Stream;
use crate::link::Link;
use crate::settings::Settings;
use crate::streams::Streams;
use async_nats::Client;
use kv_core::backend::StoreUrl;
use kv_core::{Error, Options, Result, Store};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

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
///     .replicas(3)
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
}

#[derive(Clone)]
enum Server {
    Url(Result<StoreUrl>),
    Client(Client),
}

impl Builder {
    /// Connects to `nats://[USER:PASSWORD@|TOKEN@]HOST[:PORT],…`, or the same with `tls://`. A URL
    /// without a scheme is taken as `nats://`.
    ///
    /// | Parameter | Meaning |
    /// |---|---|
    /// | `replicas=N` | See [`Self::replicas`] |
    /// | `domain=NAME` | See [`Self::domain`] |
    /// | `sync_interval=always`, or such as `2m` | See [`Self::sync_interval`] |
    /// | `read_only=true` | See [`Self::read_only`] |
    /// | `ca=PATH` | Requires TLS, and trusts the certificates in this PEM file |
    /// | `cert=PATH&key=PATH` | Requires TLS, and presents the client certificate in these PEM files |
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
    /// so here they show as timeouts.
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
        }
    }

    /// The bucket, the timeout and the other settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Logs in with a `.creds` file, or a JSON file of the form `{"nkey":{"seed":"S…"}}`.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// How many servers hold a new bucket, from 1 (the default) to 5. An existing bucket stays as
    /// it is.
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
    /// and not to create the bucket, compact it or record an expiry.
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = Some(read_only);
        self
    }

    /// Connects, and opens the bucket, creating it if it is missing.
    pub async fn open(self) -> Result<Store> {
        let (options, name) = (&self.options, self.options.get_bucket());
        let url = match &self.server {
            Server::Url(url) => Some(url.clone()?),
            Server::Client(_) => None,
        };
        let (replicas, domain) = self.placement(url.as_ref())?;
        let sync_interval = (self.sync_interval).map_or_else(|| sync_interval(url.as_ref()), Ok)?;
        let read_only = (self.read_only).map_or_else(|| read_only(url.as_ref()), Ok)?;
        let until = Instant::now() + options.backend_timeout();
        let topics = Stream::advisory_topics(name);
        let link = match (self.server, self.credentials_file) {
            (Server::Url(url), file) => {
                let dialer = Dialer::new(url?, file, options.get_timeout())?;
                Link::dial(dialer, topics, until).await?
            }
            (Server::Client(client), None) => Link::adopt(client, topics).await?,
            (Server::Client(_), Some(_)) => {
                let message = "a client that is already connected takes no credentials file";
                return Err(Error::invalid(message));
            }
        };
        let context = format!("cannot open the bucket {name} through {}", link.name);
        let settings = Settings::new(options, replicas, read_only, sync_interval);
        let opened = Box::pin(Streams::open(link, name, domain, settings, until));
        let streams = opened.await.map_err(|error| error.context(context))?;
        Box::pin(compaction::help_while_opening(&streams, until)).await;
        Ok(Store::new(Arc::new(Nats::start(streams)), self.options))
    }

    /// The replicas and the domain. A setter wins over the URL.
    fn placement(&self, url: Option<&StoreUrl>) -> Result<(u8, Option<String>)> {
        url.map_or(Ok(()), |url| {
            url.allow_parameters(&[
                "ca",
                "cert",
                "domain",
                "key",
                "read_only",
                "replicas",
                "sync_interval",
            ])
        })?;
        let parameter = |name| url.and_then(|url| url.parameter(name));
        let replicas = self
            .replicas
            .or_else(|| parameter("replicas").map_or(Some(1), |it| it.parse().ok()));
        let replicas = replicas
            .filter(|it| (1..=MAX_REPLICAS).contains(it))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "replicas must be a number from 1 to {MAX_REPLICAS}"
                ))
            })?;
        let domain = self.domain.as_deref().or(parameter("domain"));
        let is_special = |c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c);
        if domain.is_some_and(|it| it.is_empty() || it.len() > 255 || it.contains(is_special)) {
            let message = "a JetStream domain is one word of up to 255 bytes, without . * or >";
            return Err(Error::invalid(message));
        }
        Ok((replicas, domain.map(str::to_owned)))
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

fn read_only(url: Option<&StoreUrl>) -> Result<bool> {
    let text = url.and_then(|url| url.parameter("read_only"));
    let parsed = text.map_or(Ok(false), |text| text.to_ascii_lowercase().parse());
    parsed.map_err(|_| Error::invalid("read_only must be true or false"))
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Client(_) => f.write_str("Client"),
        }
    }
}
