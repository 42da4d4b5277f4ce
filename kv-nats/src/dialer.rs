//! From a URL to a connected client.

use crate::credentials;
use crate::link::Signals;
use async_nats::{Client, ConnectError, ConnectErrorKind, ServerAddr};
use kv_core::backend::{StoreUrl, Tls};
use kv_core::{Error, ErrorKind, Result};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// After this many failures the driver's task ends, and the next request dials afresh. Otherwise
/// it would outlive a store that is dropped while its server is down.
const RECONNECTS: usize = 24;

#[derive(Debug)]
pub(crate) struct Dialer {
    url: StoreUrl,
    servers: Vec<ServerAddr>,
    credentials_file: Option<PathBuf>,
    timeout: Duration,
}

impl Dialer {
    pub(crate) fn new(
        url: StoreUrl,
        credentials_file: Option<PathBuf>,
        timeout: Duration,
    ) -> Result<Self> {
        let scheme = url.scheme();
        if !matches!(scheme, "nats" | "tls") || url.hosts().is_empty() {
            return Err(Error::invalid(format!(
                "{url} is not a NATS URL: write nats://HOST:PORT or tls://HOST:PORT"
            )));
        }
        if !matches!(url.path(), "" | "/") {
            let message = "a NATS URL has no path: the bucket is a setting of its own";
            return Err(Error::invalid(message));
        }
        let servers = url.hosts().iter().map(|host| {
            let server = format!("{scheme}://{host}").parse();
            server.map_err(|_| Error::invalid(format!("{host} is not a host name or address")))
        });
        Ok(Self {
            servers: servers.collect::<Result<_>>()?,
            url,
            credentials_file,
            timeout,
        })
    }

    pub(crate) fn url(&self) -> &StoreUrl {
        &self.url
    }

    /// Tries each server once. Files are read each time, so renewed credentials are picked up.
    pub(crate) async fn dial(&self, signals: Arc<Signals>) -> Result<Client> {
        let mut options = credentials::from_url(&self.url);
        if let Some(path) = &self.credentials_file {
            options = credentials::add_file(options, path).await?;
        }
        // Left to make its own settings, the driver would install a process-wide provider.
        let tls = Tls::from_url(&self.url).await?;
        let options = options.tls_client_config(Arc::unwrap_or_clone(tls.config()));
        let is_given = |name| self.url.parameter(name).is_some();
        let options = match self.url.scheme() == "tls" || Tls::PARAMETERS.into_iter().any(is_given)
        {
            true => options.require_tls(true),
            false => options.tls_optional(),
        };
        // One silent server must leave time for the next.
        let attempts = self.servers.len().min(3) as u32;
        let (quickest, slowest) = (Duration::from_secs(1), Duration::from_secs(10));
        options
            .name("kv")
            .connection_timeout((self.timeout / attempts).clamp(quickest, slowest))
            .ping_interval((self.timeout / 4).clamp(quickest, slowest))
            .max_reconnects(RECONNECTS.max(self.servers.len()))
            .reconnect_delay_callback(|attempt| {
                let longest = (attempt.saturating_sub(1) as u64 * 20).min(250);
                Duration::from_millis(fastrand::u64(longest / 2..=longest))
            })
            .event_callback(move |event| {
                signals.note(event);
                async {}
            })
            .connect(&self.servers)
            .await
            .map_err(|cause| self.explain(&cause))
    }

    fn explain(&self, cause: &ConnectError) -> Error {
        let (kind, cause) = match cause.kind() {
            ConnectErrorKind::AuthorizationViolation => (
                ErrorKind::PermissionDenied,
                "the server refused the credentials, or needs some".to_owned(),
            ),
            ConnectErrorKind::Authentication => (
                ErrorKind::InvalidInput,
                "the nkey seed in the credentials file is not valid".to_owned(),
            ),
            ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
                (ErrorKind::InvalidInput, cause.to_string())
            }
            _ => match Tls::explain(cause) {
                Some(verdict) => (ErrorKind::PermissionDenied, verdict),
                None if is_refusal_of_tls(cause) => {
                    (ErrorKind::PermissionDenied, cause.to_string())
                }
                None => (ErrorKind::Unavailable, cause.to_string()),
            },
        };
        Error::new(kind, format!("cannot connect to {}: {cause}", self.url))
    }
}

/// Whether the server offers no TLS, as opposed to a connection that broke in the handshake.
fn is_refusal_of_tls(cause: &ConnectError) -> bool {
    let source = std::error::Error::source(cause);
    cause.kind() == ConnectErrorKind::Tls && !source.is_some_and(|it| it.is::<std::io::Error>())
}
