//! Requests over a connection that comes and goes.
//!
//! The driver queues what it is given while it is disconnected, and sends it whenever it is back.
//! So a request is handed over only while connected, and from then on may have been delivered.

use crate::dialer::Dialer;
use async_nats::client::RequestErrorKind;
use async_nats::connection::State;
use async_nats::{
    Client, ClientError, Event, HeaderMap, Message, Request, ServerError, Statistics, Subject,
    Subscriber,
};
use bytes::Bytes;
use futures::stream::SelectAll;
use futures::{FutureExt, StreamExt};
use kv_core::{Error, ErrorKind, Result};
use parking_lot::{Mutex, RwLock};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout_at};

/// How often a waiting request checks whether its answer can still come.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const REMEMBERED_DENIALS: usize = 256;

/// Why a request has no answer.
#[derive(Debug)]
pub(crate) enum Silence {
    /// It never got past the server's door.
    Refused(Error),
    /// Nothing listens on the subject.
    NoResponders,
    /// It may have been delivered, or may yet be.
    Lost(&'static str),
}

/// What the driver tells only its event callback.
#[derive(Default)]
pub(crate) struct Signals {
    gave_up: AtomicBool,
    denials: Mutex<VecDeque<(Instant, String)>>,
}

impl Signals {
    pub(crate) fn note(&self, event: Event) {
        match event {
            Event::ClientError(ClientError::MaxReconnects) => {
                self.gave_up.store(true, Ordering::Relaxed);
            }
            Event::ServerError(ServerError::Other(text)) if text.contains("for Publish to") => {
                let mut denials = self.denials.lock();
                denials.truncate(REMEMBERED_DENIALS);
                denials.push_front((Instant::now(), text));
            }
            _ => {}
        }
    }

    fn denied(&self, subject: &str, since: Instant) -> bool {
        let denials = self.denials.lock();
        let mut recent = denials.iter().take_while(|(when, _)| *when >= since);
        recent.any(|(_, text)| text.contains(&format!("\"{subject}\"")))
    }
}

/// Changes whenever the connection is made anew.
pub(crate) type Generation = (u64, u64);

/// One of the driver's clients.
pub(crate) struct Session {
    pub(crate) client: Client,
    number: u64,
    statistics: Arc<Statistics>,
    signals: Arc<Signals>,
    advisories: Mutex<SelectAll<Subscriber>>,
}

impl Session {
    async fn new(
        client: Client,
        signals: Arc<Signals>,
        number: u64,
        topics: &[String],
    ) -> Result<Self> {
        let mut advisories = SelectAll::new();
        for topic in topics {
            advisories.push(
                client
                    .subscribe(topic.clone())
                    .await
                    .map_err(|_| closed())?,
            );
        }
        Ok(Self {
            advisories: Mutex::new(advisories),
            statistics: client.statistics(),
            client,
            number,
            signals,
        })
    }

    pub(crate) fn generation(&self) -> Generation {
        let connects = self.statistics.connects.load(Ordering::Relaxed);
        (self.number, connects)
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Waits for `answer` to what was just sent to `subject`, for as long as it can still come.
    pub(crate) async fn wait<T>(
        &self,
        subject: &str,
        generation: Generation,
        until: Instant,
        answer: impl Future<Output = T>,
    ) -> Result<T, Silence> {
        let sent = Instant::now();
        let mut answer = std::pin::pin!(answer);
        let mut now = sent;
        loop {
            if let Ok(answer) = timeout_at(until.min(now + CHECK_INTERVAL), &mut answer).await {
                return Ok(answer);
            }
            now = Instant::now();
            if self.generation() != generation || !self.is_connected() {
                return Err(Silence::Lost("the connection to NATS broke"));
            } else if self.signals.denied(subject, sent) {
                let message = format!("the NATS user may not publish to {subject}");
                let error = Error::new(ErrorKind::PermissionDenied, message);
                return Err(Silence::Refused(error));
            } else if now >= until {
                return Err(Silence::Lost("NATS did not answer in time"));
            }
        }
    }
}

pub(crate) struct Link {
    session: RwLock<Arc<Session>>,
    /// `None` with a caller's own client, which reconnects as its owner set it to.
    dialer: Option<tokio::sync::Mutex<Dialer>>,
    advisory_topics: Vec<String>,
    advisories: AtomicU64,
    /// The servers, without secrets.
    pub(crate) name: String,
}

impl Link {
    pub(crate) async fn dial(dialer: Dialer, topics: Vec<String>, until: Instant) -> Result<Self> {
        let session = dial(&dialer, 0, &topics, until).await?;
        Ok(Self {
            session: RwLock::new(session),
            name: dialer.url().to_string(),
            dialer: Some(dialer.into()),
            advisory_topics: topics,
            advisories: AtomicU64::new(0),
        })
    }

    pub(crate) async fn adopt(client: Client, topics: Vec<String>) -> Result<Self> {
        let session = Session::new(client, Arc::default(), 0, &topics).await?;
        Ok(Self {
            session: RwLock::new(Arc::new(session)),
            name: "the caller's client".to_owned(),
            dialer: None,
            advisory_topics: topics,
            advisories: AtomicU64::new(0),
        })
    }

    /// The session, connected or not.
    pub(crate) fn current(&self) -> Arc<Session> {
        self.session.read().clone()
    }

    pub(crate) fn server_version(&self) -> String {
        self.current().client.server_info().version
    }

    /// How many changes to the bucket's streams the server has announced.
    pub(crate) fn advisories(&self) -> u64 {
        let session = self.session.read();
        let mut advisories = session.advisories.lock();
        let waiting = std::iter::from_fn(|| {
            tokio::task::coop::unconstrained(advisories.next()).now_or_never()?
        });
        let count = waiting.count() as u64;
        self.advisories.fetch_add(count, Ordering::Relaxed) + count
    }

    pub(crate) async fn connected(&self, until: Instant) -> Result<Arc<Session>> {
        let session = self.current();
        if session.is_connected() {
            return Ok(session);
        }
        Box::pin(self.reconnected(until)).await
    }

    async fn reconnected(&self, until: Instant) -> Result<Arc<Session>> {
        let message = format!("not connected to NATS through {}", self.name);
        let mut failure = Error::new(ErrorKind::Unavailable, message);
        while Instant::now() < until {
            let session = self.current();
            if session.is_connected() {
                return Ok(session);
            }
            let mut pause = Duration::from_millis(10);
            let dialer = self.dialer.as_ref().and_then(|it| it.try_lock().ok());
            if let Some(dialer) = &dialer
                && self.current().signals.gave_up.load(Ordering::Relaxed)
            {
                match dial(dialer, session.number + 1, &self.advisory_topics, until).await {
                    Ok(session) => *self.session.write() = session,
                    Err(error) if error.is_transient() => (failure, pause) = (error, pause * 20),
                    Err(error) => return Err(error),
                }
            }
            sleep_until(until.min(Instant::now() + pause)).await;
        }
        Err(failure)
    }

    /// Sends a request once.
    pub(crate) async fn request(
        &self,
        subject: &Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        until: Instant,
    ) -> Result<Message, Silence> {
        let session = self.connected(until).await.map_err(Silence::Refused)?;
        let request = Request {
            headers,
            ..Request::new().payload(payload).timeout(None)
        };
        let answer = session.client.send_request(subject.clone(), request);
        let answer = session.wait(subject, session.generation(), until, answer);
        answer.await?.map_err(|cause| match cause.kind() {
            RequestErrorKind::NoResponders => Silence::NoResponders,
            RequestErrorKind::MaxPayloadExceeded => Silence::Refused(Error::invalid(format!(
                "the value and its headers exceed the NATS server's max_payload of {} bytes",
                session.client.max_payload()
            ))),
            _ => Silence::Lost("the NATS client was closed"),
        })
    }
}

async fn dial(
    dialer: &Dialer,
    number: u64,
    topics: &[String],
    until: Instant,
) -> Result<Arc<Session>> {
    let signals = Arc::<Signals>::default();
    let client = timeout_at(until, dialer.dial(signals.clone())).await;
    let client = client.map_err(|_| {
        let message = format!("cannot connect to {}: no answer in time", dialer.url());
        Error::new(ErrorKind::Unavailable, message)
    })??;
    Ok(Arc::new(
        Session::new(client, signals, number, topics).await?,
    ))
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the NATS client was closed")
}

/// Waits a moment before another attempt. It is false if no time is left for one.
pub(crate) async fn pause(attempt: u32, until: Instant) -> bool {
    let longest = 1000_u64 << attempt.min(7);
    let next = Instant::now() + Duration::from_micros(fastrand::u64(longest / 2..longest));
    sleep_until(next.min(until)).await;
    Instant::now() < until
}
