//! Gets a request to one of the servers, and knows whether it was sent.

use super::learned::Learned;
use super::outgoing::Outgoing;
use super::reply::{self, Risk, SILENCE};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kv_core::backend::{Backoff, ConnectionMonitor, Secret, StoreUrl, Tls};
use kv_core::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// Well under the server's, so that a write does not meet a connection that is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Request {
    method: Method,
    path: String,
    body: Bytes,
    risk: Risk,
    fails_fast: bool,
    is_long: bool,
}

impl Request {
    pub(super) fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            body: Bytes::new(),
            risk: Risk::Read,
            fails_fast: false,
            is_long: false,
        }
    }

    pub(super) fn post(path: String, body: &impl Serialize, risk: Risk) -> Result<Self> {
        let body = serde_json::to_vec(body).map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(Self {
            method: Method::POST,
            body: body.into(),
            risk,
            ..Self::get(path)
        })
    }

    /// It does not wait for a server that refuses connections.
    pub(super) fn failing_fast(mut self) -> Self {
        self.fails_fast = true;
        self
    }

    /// It may take any time, for as long as the server shows that it is still working.
    pub(super) fn long(mut self) -> Self {
        self.is_long = true;
        self
    }
}

pub(super) struct Link {
    client: Client<HttpsConnector<HttpConnector>, Outgoing>,
    /// Each server's URL, up to where a route starts.
    servers: Vec<String>,
    /// The server to try first.
    preferred: AtomicUsize,
    authorization: HeaderValue,
    pub(super) name: String,
    pub(super) timeout: Duration,
    pub(super) monitor: ConnectionMonitor,
    pub(super) learned: Learned,
}

/// An attempt that got no reply.
struct Miss {
    cause: String,
    was_sent: bool,
}

impl Link {
    pub(super) fn new(
        url: &StoreUrl,
        token: &Secret,
        tls: &Tls,
        timeout: Duration,
    ) -> Result<Self> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.expose()))
            .map_err(|_| Error::invalid("the token has a control character"))?;
        authorization.set_sensitive(true);
        let path = url.path().trim_end_matches('/');
        if !path.is_empty()
            && !path
                .parse::<PathAndQuery>()
                .is_ok_and(|it| it.path() == path)
        {
            return Err(Error::invalid(
                "the URL's path has a character that HTTP does not allow",
            ));
        }
        let servers = url.hosts().iter();
        let servers = Vec::from_iter(servers.map(|it| format!("{}://{it}{path}", url.scheme())));

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // A host that is silent must leave time for the others.
        tcp.set_connect_timeout(Some(timeout / servers.len().max(1) as u32));
        let connector = HttpsConnectorBuilder::new().with_tls_config((*tls.config()).clone());
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        // It resends only a request that it had not begun to write.
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);
        Ok(Self {
            client,
            servers,
            preferred: AtomicUsize::new(0),
            authorization,
            name: url.to_string(),
            timeout,
            monitor: ConnectionMonitor::default(),
            learned: Learned::default(),
        })
    }

    /// Sends a request, and reads its whole reply.
    pub(super) async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.ask_until(request, self.deadline(request)).await
    }

    pub(super) async fn ask_until<T: DeserializeOwned>(
        &self,
        request: &Request,
        deadline: Instant,
    ) -> Result<T> {
        let response = self.send_until(request, deadline).await?;
        let deadline = (!request.is_long).then_some(deadline);
        let parsed = reply::json(response.into_body(), request.risk, deadline).await;
        parsed.map_err(|error| self.blame(error))
    }

    /// Sends a request, and gives a successful reply as soon as it starts.
    pub(super) async fn send(&self, request: &Request) -> Result<Response<Incoming>> {
        self.send_until(request, self.deadline(request)).await
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        error.context(format_args!("the server at {}", self.name))
    }

    fn deadline(&self, request: &Request) -> Instant {
        let allowance = if request.is_long {
            SILENCE
        } else {
            Duration::ZERO
        };
        Instant::now() + self.timeout + allowance
    }

    async fn send_until(&self, request: &Request, deadline: Instant) -> Result<Response<Incoming>> {
        let (mut backoff, mut misses) = (None, 0);
        loop {
            let server = self.preferred.load(Relaxed);
            let miss = match self.attempt(request, server, deadline).await? {
                Ok(response) => return self.accept(response, request, server, deadline).await,
                Err(miss) => miss,
            };
            self.pass_over(server);
            if miss.was_sent && request.risk == Risk::Write {
                return Err(self.blame(Risk::Write.unanswered(miss.cause)));
            }
            // One miss may be only a connection that the server had closed.
            misses += 1;
            if misses <= self.servers.len() && Instant::now() < deadline {
                continue;
            }
            self.monitor.disconnected(&miss.cause);
            let pause = backoff.get_or_insert_with(Backoff::for_outage).next_pause();
            if request.fails_fast || Instant::now() + pause >= deadline {
                return Err(self.blame(Risk::Read.unanswered(miss.cause)));
            }
            sleep(pause).await;
        }
    }

    /// The outer error is one that no further attempt would mend.
    async fn attempt(
        &self,
        request: &Request,
        server: usize,
        deadline: Instant,
    ) -> Result<Result<Response<Incoming>, Miss>> {
        let body = Outgoing::new(request.body.clone());
        let message = http::Request::builder()
            .method(request.method.clone())
            .uri([self.servers[server].as_str(), &request.path].concat())
            .header(AUTHORIZATION, self.authorization.clone())
            .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .body(body.clone())
            .map_err(|cause| Error::invalid(format!("the store URL is malformed: {cause}")))?;
        let cause = match timeout_at(deadline, self.client.request(message)).await {
            Ok(Ok(response)) => return Ok(Ok(response)),
            Ok(Err(error)) => match Tls::explain(&error).filter(|_| error.is_connect()) {
                Some(verdict) => {
                    return Err(self.blame(Error::new(ErrorKind::PermissionDenied, verdict)));
                }
                None => reply::root_cause(&error),
            },
            Err(_) => "it did not answer in time".to_owned(),
        };
        let was_sent = !body.take_back();
        Ok(Err(Miss { cause, was_sent }))
    }

    async fn accept(
        &self,
        response: Response<Incoming>,
        request: &Request,
        server: usize,
        deadline: Instant,
    ) -> Result<Response<Incoming>> {
        let status = response.status();
        if status == StatusCode::OK {
            self.monitor.connected();
            self.learned.note_id(response.headers());
            return Ok(response);
        }
        let error = reply::refusal(response, request.risk, deadline).await;
        match error.is_transient() {
            true => {
                self.pass_over(server);
                self.monitor.disconnected(&error);
            }
            false => self.monitor.connected(),
        }
        // What is wrong with a request reads the same on every backend.
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::GONE
                if error.kind() != ErrorKind::Unsupported =>
            {
                error
            }
            _ => self.blame(error),
        })
    }

    /// Many requests that fail together move on by only one server.
    fn pass_over(&self, server: usize) {
        let next = (server + 1) % self.servers.len();
        let _ = (self.preferred).compare_exchange(server, next, Relaxed, Relaxed);
    }
}
