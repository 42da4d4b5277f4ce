//! Requests over a connection that comes and goes.
//!
//! The driver queues what it is given while it is disconnected, and sends it whenever it is back.
//! So a request is handed over only while connected, and from then on may have been delivered.

mod session;
mod signals;

pub(crate) use session::{Inbox, Session};
pub(crate) use signals::Signals;

use crate::dialer::Dialer;
use async_nats::{Client, HeaderMap, Message, Subject};
use bytes::Bytes;
use kv_core::backend::ConnectionMonitor;
use kv_core::{Error, ErrorKind, Result};
use parking_lot::RwLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};

pub(crate) const BROKE: &str = "the connection to NATS broke";

/// Why a request has no answer.
#[derive(Debug)]
pub(crate) enum Silence {
    /// It never got past the server's door.
    Refused(Error),
    /// Nothing listens on the subject.
    NoResponders,
    /// It may have been delivered, but the server will not let us hear the answer.
    Deaf(Error),
    /// It may have been delivered, or may yet be.
    Lost(&'static str),
}

/// For a request that changes nothing, or does no harm if it is delivered after all.
impl From<Silence> for Error {
    fn from(silence: Silence) -> Self {
        match silence {
            Silence::Refused(error) | Silence::Deaf(error) => error,
            Silence::NoResponders => Self::new(ErrorKind::Unavailable, "JetStream does not answer"),
            Silence::Lost(cause) => Self::new(ErrorKind::Unavailable, cause),
        }
    }
}

/// Changes whenever the connection is made anew.
pub(crate) type Generation = (u64, u64);

/// How long to wait for a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Patience {
    OneAttempt,
    UntilDeadline,
}

pub(crate) struct Link {
    session: RwLock<Arc<Session>>,
    /// `None` with a caller's own client, which reconnects as its owner set it to.
    dialer: Option<Mutex<Dialer>>,
    advisory_topics: Vec<String>,
    advisories: AtomicU64,
    pub(crate) monitor: Arc<ConnectionMonitor>,
    /// The servers, without secrets.
    pub(crate) name: String,
}

impl Link {
    pub(crate) async fn dial(dialer: Dialer, topics: Vec<String>, until: Instant) -> Result<Self> {
        let signals = Arc::<Signals>::default();
        let client = dialer.dial_first(signals.clone(), until).await?;
        let session = Session::new(client, signals, 0, &topics).await?;
        Ok(Self::new(session, Some(dialer), topics))
    }

    pub(crate) async fn adopt(client: Client, topics: Vec<String>) -> Result<Self> {
        let session = Session::new(client, Arc::default(), 0, &topics).await?;
        Ok(Self::new(session, None, topics))
    }

    fn new(session: Arc<Session>, dialer: Option<Dialer>, advisory_topics: Vec<String>) -> Self {
        let monitor = Arc::default();
        session.signals.report_to(Arc::downgrade(&monitor));
        let url = dialer.as_ref().map(|it| it.url().to_string());
        Self {
            session: RwLock::new(session),
            name: url.unwrap_or_else(|| "the caller's client".to_owned()),
            dialer: dialer.map(Into::into),
            advisory_topics,
            advisories: AtomicU64::new(0),
            monitor,
        }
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
        let count = self.session.read().take_advisories();
        self.advisories.fetch_add(count, Ordering::Relaxed) + count
    }

    pub(crate) async fn connected(&self, until: Instant) -> Result<Arc<Session>> {
        let session = self.current();
        if session.is_cluttered() && Instant::now() < until {
            Box::pin(self.tidy(&session, until)).await;
        } else if session.is_connected() {
            return Ok(session);
        }
        Box::pin(self.reconnected(Patience::UntilDeadline, until)).await
    }

    /// Starts a new session. What is under way finishes on the old one, which then ends.
    async fn tidy(&self, old: &Arc<Session>, until: Instant) {
        let is_kept = match self.dialer_to_replace(old) {
            Some(dialer) => (self.replace(old, &dialer, sparing(2, until)).await).is_err(),
            None => self.dialer.is_none(),
        };
        if is_kept {
            old.put_off_tidying();
        }
    }

    /// The dialer, unless another task is replacing the session, or has.
    fn dialer_to_replace(&self, session: &Arc<Session>) -> Option<MutexGuard<'_, Dialer>> {
        let dialer = self.dialer.as_ref()?.try_lock().ok()?;
        Arc::ptr_eq(session, &self.current()).then_some(dialer)
    }

    /// Like [`Self::connected`], but it ends with the next attempt to connect.
    pub(crate) async fn connected_soon(&self, until: Instant) -> Result<Arc<Session>> {
        self.reconnected(Patience::OneAttempt, until).await
    }

    async fn reconnected(&self, patience: Patience, until: Instant) -> Result<Arc<Session>> {
        let message = format!("not connected to NATS through {}", self.name);
        let (mut failure, called) = (Error::new(ErrorKind::Unavailable, message), Instant::now());
        loop {
            let session = self.current();
            if session.is_connected() {
                return Ok(session);
            } else if Instant::now() >= until {
                break;
            }
            self.monitor.disconnected(&failure);
            let (signals, mut pause) = (&session.signals, Duration::from_millis(10));
            let mut has_failed = self.dialer.is_none() || signals.has_failed_since(called);
            // Only a dial of our own reads renewed credentials, and tells why it is turned away.
            if let Some(dialer) = self.dialer_to_replace(&session)
                && (signals.has_given_up() || signals.was_turned_away())
            {
                match self.replace(&session, &dialer, until).await {
                    Ok(()) => continue,
                    // A server that is starting may turn everyone away for a moment.
                    Err(error) if !error.is_transient() && signals.has_given_up() => {
                        return Err(error);
                    }
                    Err(error) if error.is_transient() && !failure.is_transient() => {}
                    Err(error) => failure = error,
                }
                (has_failed, pause) = (true, pause * 20);
            }
            if has_failed && patience == Patience::OneAttempt {
                break;
            }
            sleep_until(until.min(Instant::now() + pause)).await;
        }
        Err(failure)
    }

    async fn replace(&self, old: &Session, dialer: &Dialer, until: Instant) -> Result<()> {
        let signals = Arc::<Signals>::default();
        let client = dialer.dial(signals.clone(), until).await?;
        let new = Session::new(client, signals, old.number + 1, &self.advisory_topics).await?;
        old.signals.report_to(Weak::new());
        new.signals.report_to(Arc::downgrade(&self.monitor));
        *self.session.write() = new;
        self.monitor.connected();
        Ok(())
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
        let answer = session.request(subject, headers, payload, until).await?;
        self.monitor.connected();
        Ok(answer)
    }

    pub(crate) async fn inbox(&self, until: Instant) -> Result<Inbox> {
        Inbox::open(self.connected(until).await?).await
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Unavailable, "the NATS client was closed")
}

/// The deadline for a chore, which leaves its caller one part in `parts` of the time that is left.
pub(crate) fn sparing(parts: u32, until: Instant) -> Instant {
    until - until.saturating_duration_since(Instant::now()) / parts
}

/// Waits a moment before another attempt. It is false if no time is left for one.
pub(crate) async fn pause(attempt: u32, until: Instant) -> bool {
    let longest = 1000_u64 << attempt.min(7);
    let next = Instant::now() + Duration::from_micros(fastrand::u64(longest / 2..longest));
    sleep_until(next.min(until)).await;
    Instant::now() < until
}
