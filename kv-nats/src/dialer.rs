//! From a URL to a connected client.

use crate::credentials;
use crate::link::Signals;
use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr, rustls};
use futures::FutureExt;
use futures::future::{Either, select};
use kv_core::backend::{StoreUrl, Tls};
use kv_core::{Error, ErrorKind, Result};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// After this many failures the driver's task ends, and the next request dials afresh. Otherwise
/// it would outlive a store that is dropped while its server is down.
const RECONNECTS: usize = 24;
/// A server that has not greeted us by then may be waiting for us to start TLS.
const GREETING_TIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Dialer {
    url: StoreUrl,
    servers: Vec<ServerAddr>,
    tls_first: bool,
    credentials_file: Option<PathBuf>,
    timeout: Duration,
}

impl Dialer {
    pub(crate) fn new(
        url: StoreUrl,
        credentials_file: Option<PathBuf>,
        timeout: Duration,
    ) -> Result<Self> {
        let (scheme, path) = (url.scheme(), url.path());
        if !matches!(scheme, "nats" | "tls" | "ws" | "wss") || url.hosts().is_empty() {
            return Err(Error::invalid(format!(
                "{url} is not a NATS URL: write nats://HOST:PORT, or the same with tls://, ws:// \
                 or wss://"
            )));
        }
        // A proxy before a WebSocket may route by path.
        if !matches!(path, "" | "/") && !scheme.starts_with("ws") {
            let message = "a NATS URL has no path: name the bucket with ?bucket=";
            return Err(Error::invalid(message));
        }
        let is_token = |it: &str| !it.is_empty() && it.chars().all(is_subject_character);
        if (url.parameter("inbox_prefix")).is_some_and(|it| !it.split('.').all(is_token)) {
            let message = "inbox_prefix must be a subject without wildcards, such as _INBOX_shop";
            return Err(Error::invalid(message));
        }
        let servers = url.hosts().iter().map(|host| {
            let server = format!("{scheme}://{host}{path}").parse();
            server.map_err(|_| Error::invalid(format!("{host} is not a host name or address")))
        });
        let dialer = Self {
            servers: servers.collect::<Result<_>>()?,
            tls_first: flag(&url, "tls_first")?,
            url,
            credentials_file,
            timeout,
        };
        if dialer.url.scheme() == "ws" && dialer.wants_tls() {
            return Err(Error::invalid("ws:// has no TLS: write wss://"));
        }
        Ok(dialer)
    }

    pub(crate) fn url(&self) -> &StoreUrl {
        &self.url
    }

    fn wants_tls(&self) -> bool {
        let is_given = |name| self.url.parameter(name).is_some();
        self.tls_first
            || matches!(self.url.scheme(), "tls" | "wss")
            || Tls::PARAMETERS.into_iter().any(is_given)
    }

    /// Like [`Self::dial`], and tells a server that waits for TLS from one that is silent.
    pub(crate) async fn dial_first(&self, signals: Arc<Signals>, until: Instant) -> Result<Client> {
        let dialled = pin!(self.dial(signals, until));
        if self.tls_first || !self.wants_tls() || self.url.scheme() == "wss" {
            return dialled.await;
        }
        let probe = pin!(sleep(GREETING_TIME).then(|()| self.takes_tls_first()));
        match select(dialled, probe).await {
            Either::Left((dialled, _)) => dialled,
            Either::Right((takes_tls_first, dialled)) => match dialled.await {
                Err(error) if error.is_transient() && takes_tls_first => {
                    let cause = "the server has handshake_first: add tls_first=true to the URL";
                    Err(self.failure(ErrorKind::InvalidInput, cause))
                }
                dialled => dialled,
            },
        }
    }

    /// Tries each server once. Files are read each time, so renewed credentials are picked up.
    pub(crate) async fn dial(&self, signals: Arc<Signals>, until: Instant) -> Result<Client> {
        let dialled = async {
            let mut options = credentials::from_url(&self.url);
            if let Some(path) = &self.credentials_file {
                options = credentials::add_file(options, path).await?;
            }
            let options = self.configure(options).await?;
            let options = options.event_callback(move |event| {
                signals.note(event);
                async {}
            });
            let connected = options.connect(&self.servers).await;
            connected.map_err(|cause| self.explain(&cause))
        };
        let dialled = timeout_at(until, dialled).await;
        dialled.map_err(|_| self.failure(ErrorKind::Unavailable, "no answer in time"))?
    }

    async fn takes_tls_first(&self) -> bool {
        let Ok(options) = self.configure(ConnectOptions::new()).await else {
            return false;
        };
        let Err(cause) = options.tls_first().connect(&self.servers).await else {
            return true;
        };
        cause.kind() == ConnectErrorKind::AuthorizationViolation
            || (Tls::explain(&cause).is_some() && !is_plain_greeting(&cause))
    }

    async fn configure(&self, options: ConnectOptions) -> Result<ConnectOptions> {
        // Left to make its own settings, the driver would install a process-wide provider.
        let tls = Tls::from_url(&self.url).await?;
        let options = options.tls_client_config(Arc::unwrap_or_clone(tls.config()));
        let options = match (self.wants_tls(), self.tls_first) {
            (_, true) => options.tls_first(),
            (true, false) => options.require_tls(true),
            (false, false) => options.tls_optional(),
        };
        let options = match self.url.parameter("inbox_prefix") {
            Some(prefix) => options.custom_inbox_prefix(prefix),
            None => options,
        };
        // One silent server must leave time for the next.
        let attempts = self.servers.len().min(3) as u32;
        let (quickest, slowest) = (Duration::from_secs(1), Duration::from_secs(10));
        Ok(options
            .name("kv")
            .connection_timeout((self.timeout / attempts).clamp(quickest, slowest))
            .ping_interval((self.timeout / 4).clamp(quickest, slowest))
            .max_reconnects(RECONNECTS.max(self.servers.len()))
            .reconnect_delay_callback(|attempt| {
                let longest = (attempt.saturating_sub(1) as u64 * 20).min(250);
                Duration::from_millis(fastrand::u64(longest / 2..=longest))
            }))
    }

    fn explain(&self, cause: &ConnectError) -> Error {
        use ErrorKind::{InvalidInput, PermissionDenied, Unavailable};
        match cause.kind() {
            ConnectErrorKind::AuthorizationViolation => self.failure(
                PermissionDenied,
                "the server refused the credentials, or needs some",
            ),
            ConnectErrorKind::Authentication => self.failure(
                InvalidInput,
                "the nkey seed in the credentials file is not valid",
            ),
            ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
                self.failure(InvalidInput, cause)
            }
            _ if self.tls_first && is_plain_greeting(cause) => self.failure(
                InvalidInput,
                "the server has no handshake_first: take tls_first out of the URL",
            ),
            _ => match Tls::explain(cause) {
                Some(verdict) => self.failure(PermissionDenied, verdict),
                None if is_refusal_of_tls(cause) => self.failure(PermissionDenied, cause),
                None => self.failure(Unavailable, cause),
            },
        }
    }

    fn failure(&self, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
        Error::new(kind, format!("cannot connect to {}: {cause}", self.url))
    }
}

/// A parameter that is `true` or, by default, `false`.
pub(crate) fn flag(url: &StoreUrl, name: &str) -> Result<bool> {
    let parsed = (url.parameter(name)).map_or(Ok(false), |text| text.to_ascii_lowercase().parse());
    parsed.map_err(|_| Error::invalid(format!("{name} must be true or false")))
}

pub(crate) fn is_subject_character(c: char) -> bool {
    !(c.is_whitespace() || c.is_control() || ".*>".contains(c))
}

/// Whether the server offers no TLS, as opposed to a connection that broke in the handshake.
fn is_refusal_of_tls(cause: &ConnectError) -> bool {
    let source = std::error::Error::source(cause);
    cause.kind() == ConnectErrorKind::Tls && !source.is_some_and(|it| it.is::<std::io::Error>())
}

/// Whether the server answered the start of TLS with something else.
fn is_plain_greeting(cause: &ConnectError) -> bool {
    let source = std::error::Error::source(cause).and_then(|it| it.downcast_ref());
    let verdict = (source.and_then(std::io::Error::get_ref)).and_then(|it| it.downcast_ref());
    matches!(verdict, Some(rustls::Error::InvalidMessage(_)))
}
