use crate::buckets::Buckets;
use crate::budget::Budget;
use crate::conceal::Concealer;
use crate::places::Places;
use crate::table::Routes;
use crate::{Limits, Metrics, Tokens, routes};
use axum::Router;
use kv_core::backend::Secret;
use kv_core::{Access, Bucket, Error, Options, Result};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Starts a [`Server`] with settings.
#[derive(Debug)]
#[must_use]
pub struct Builder {
    url: Secret,
    tokens: Tokens,
    options: Options,
    credentials_file: Option<PathBuf>,
    limits: Limits,
    metrics: Option<Metrics>,
}

impl Builder {
    /// The timeout and the largest value, for every bucket. The bucket that they name is created at
    /// the start, and is the one that `/readyz` asks. They must not set access or history.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// See [`kv_connect::Builder::credentials_file`].
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// Other bounds than the defaults.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// What `/metrics` shows. Without this, the route is a 404, and metrics go to the program's
    /// own recorder.
    pub fn metrics(mut self, metrics: Metrics) -> Self {
        self.metrics = Some(metrics);
        self
    }

    /// Opens the store, so that a wrong URL fails now.
    pub async fn open(self) -> Result<Server> {
        let (url, limits) = (self.url.expose(), self.limits);
        if self.options.get_access() != Access::Create || self.options.get_history().is_some() {
            return Err(Error::invalid(
                "a server's options set neither access nor history: each token has its access, and \
                 each bucket its history",
            ));
        }
        let source = kv_connect::Builder::new(url).options(self.options);
        let source =
            (self.credentials_file.iter()).fold(source, kv_connect::Builder::credentials_file);
        let first = source.clone().open().await?;
        let (own_bucket, info) = (first.bucket().clone(), first.info().await?);
        let buckets = Buckets::new(source, url, first, limits.open_buckets);
        let shared = Arc::new(Shared {
            buckets,
            own_bucket,
            concealer: Concealer::new(url, self.credentials_file.as_deref(), &info),
            tokens: watch::Sender::new(self.tokens),
            budget: Budget::new(limits.buffered_bytes),
            reading: Budget::new(limits.reading_bytes),
            scanning: Budget::new(limits.reading_bytes),
            streams: Places::new("streams", limits.streams),
            waits: Places::new("lock waits", limits.waits),
            connections: Places::new("connections", limits.connections),
            stop: CancellationToken::new(),
            in_flight: TaskTracker::new(),
            metrics: self.metrics,
            limits,
        });
        let router = routes::all(Routes::new(shared.clone())).into_router();
        Ok(Server { shared, router })
    }
}

/// The routes over one store. Clones share it.
#[derive(Clone)]
pub struct Server {
    pub(crate) shared: Arc<Shared>,
    router: Router,
}

pub(crate) struct Shared {
    pub(crate) buckets: Buckets,
    pub(crate) own_bucket: Bucket,
    pub(crate) concealer: Concealer,
    pub(crate) tokens: watch::Sender<Tokens>,
    pub(crate) limits: Limits,
    pub(crate) budget: Budget,
    /// For values that have yet to be read, and so have no size.
    pub(crate) reading: Budget,
    /// The same for streams of keys, whose slow readers must hold up nothing else.
    pub(crate) scanning: Budget,
    pub(crate) streams: Places,
    pub(crate) waits: Places,
    pub(crate) connections: Places,
    pub(crate) stop: CancellationToken,
    /// The requests that a stop waits for.
    pub(crate) in_flight: TaskTracker,
    pub(crate) metrics: Option<Metrics>,
}

impl Server {
    /// A server for the store at a [URL](kv_connect), whose backend's feature must be on in
    /// kv-connect.
    pub fn builder(url: impl AsRef<str>, tokens: Tokens) -> Builder {
        Builder {
            url: Secret::new(url.as_ref()),
            tokens,
            options: Options::new(),
            credentials_file: None,
            limits: Limits::default(),
            metrics: None,
        }
    }

    /// The routes, to nest in another application. That one then bounds connections, headers and
    /// stalled readers, and calls [`Self::stop`] before it waits for its connections to end.
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    /// Replaces the tokens. Streams and waits that the new ones do not allow end.
    pub fn set_tokens(&self, tokens: Tokens) {
        self.shared.tokens.send_replace(tokens);
    }

    /// Ends streams and waits, refuses new requests, finishes those in flight, and closes the store.
    pub async fn stop(&self) {
        self.shared.stop.cancel();
        self.shared.in_flight.close();
        self.shared.in_flight.wait().await;
        self.shared.buckets.close().await;
    }

    /// `text` without the store's paths and addresses, for the lines that backends log.
    pub fn conceal(&self, text: &str) -> String {
        self.shared.concealer.conceal(text)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Server");
        fields
            .field("limits", &self.shared.limits)
            .finish_non_exhaustive()
    }
}

impl Shared {
    pub(crate) fn concealed(&self, error: &Error) -> Error {
        Error::new(error.kind(), self.concealer.conceal(&error.to_string()))
    }
}
