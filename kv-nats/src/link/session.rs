//! One of the driver's clients, and the two ways to hear an answer through it.

use super::signals::{Sent, Signals};
use super::{BROKE, Generation, Silence, closed};
use crate::record::header_pairs;
use async_nats::client::{PublishErrorKind, RequestErrorKind};
use async_nats::connection::State;
use async_nats::{
    Client, HeaderMap, Message, Request, Statistics, StatusCode, Subject, Subscriber,
};
use bytes::Bytes;
use futures::stream::SelectAll;
use futures::{FutureExt, StreamExt};
use kv_core::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};

/// How often a waiting request checks whether its answer can still come.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// What the driver's shared inbox adds to the length of an ordinary one.
const REQUEST_TOKEN: usize = 23;
/// The driver keeps about 250 bytes for each request that gets no answer, until its client ends.
const MOST_ABANDONED: u64 = 4096;

pub(crate) struct Session {
    pub(crate) client: Client,
    pub(super) number: u64,
    pub(super) signals: Arc<Signals>,
    started: Instant,
    inbox_length: usize,
    /// The latest connection on which a request was answered, so that the shared inbox works.
    answered_on: AtomicU64,
    /// How many requests were given up, or dropped, before an answer came.
    abandoned: AtomicU64,
    statistics: Arc<Statistics>,
    advisories: Mutex<SelectAll<Subscriber>>,
}

/// Counts its request as abandoned, unless it is forgotten first.
struct Unanswered<'a>(&'a AtomicU64);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Session {
    pub(super) async fn new(
        client: Client,
        signals: Arc<Signals>,
        number: u64,
        topics: &[String],
    ) -> Result<Arc<Self>> {
        let mut advisories = SelectAll::new();
        for topic in topics {
            let subscribed = client.subscribe(topic.clone()).await;
            advisories.push(subscribed.map_err(|_| closed())?);
        }
        Ok(Arc::new(Self {
            advisories: Mutex::new(advisories),
            statistics: client.statistics(),
            started: Instant::now(),
            inbox_length: client.new_inbox().len(),
            answered_on: AtomicU64::new(0),
            abandoned: AtomicU64::new(0),
            client,
            number,
            signals,
        }))
    }

    pub(crate) fn generation(&self) -> Generation {
        (self.number, self.statistics.connects.load(Relaxed))
    }

    pub(super) fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Whether it is time to free what abandoned requests have left in the driver.
    pub(super) fn is_cluttered(&self) -> bool {
        self.abandoned.load(Relaxed) >= MOST_ABANDONED
    }

    pub(super) fn put_off_tidying(&self) {
        self.abandoned.store(0, Relaxed);
    }

    /// Counts the advisories that have arrived since the last call.
    pub(super) fn take_advisories(&self) -> u64 {
        let mut advisories = self.advisories.lock();
        std::iter::from_fn(|| unconstrained(advisories.next()).now_or_never()?).count() as u64
    }

    /// Sends a request once, and gives its first answer.
    pub(crate) async fn request(
        &self,
        subject: &Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        until: Instant,
    ) -> Result<Message, Silence> {
        let generation = self.generation();
        let deafness = || match self.answered_on.load(Relaxed) == generation.1 {
            true => None,
            false => self.signals.deafness(self.started),
        };
        let sent = Sent {
            subjects: std::slice::from_ref(subject),
            longest_line: self.line(subject, headers.as_ref(), &payload) + REQUEST_TOKEN,
            since: Instant::now(),
        };
        (self.signals.admit(sent.longest_line)).map_err(Silence::Refused)?;
        let request = Request {
            headers,
            ..Request::new().payload(payload).timeout(None)
        };
        let answer = self.client.send_request(subject.clone(), request);
        let unanswered = Unanswered(&self.abandoned);
        let answer = self.wait(sent, generation, deafness, until, answer).await?;
        std::mem::forget(unanswered);
        let answer = answer.map_err(|cause| match cause.kind() {
            RequestErrorKind::NoResponders => Silence::NoResponders,
            RequestErrorKind::MaxPayloadExceeded => self.too_large(),
            _ => Silence::Lost("the NATS client was closed"),
        })?;
        self.answered_on.store(generation.1, Relaxed);
        Ok(answer)
    }

    /// Waits for `answer`, for as long as it can still come.
    async fn wait<T>(
        &self,
        sent: Sent<'_>,
        generation: Generation,
        deafness: impl Fn() -> Option<Error>,
        until: Instant,
        answer: impl Future<Output = T>,
    ) -> Result<T, Silence> {
        let mut answer = std::pin::pin!(answer);
        let mut now = Instant::now();
        loop {
            if let Ok(answer) = timeout_at(until.min(now + CHECK_INTERVAL), &mut answer).await {
                return Ok(answer);
            }
            now = Instant::now();
            if let Some(refusal) = self.signals.refusal(sent) {
                return Err(Silence::Refused(refusal));
            } else if self.generation() != generation || !self.is_connected() {
                return Err(Silence::Lost(BROKE));
            } else if let Some(cause) = deafness() {
                return Err(Silence::Deaf(cause));
            } else if now >= until {
                return Err(Silence::Lost("NATS did not answer in time"));
            }
        }
    }

    /// The length of the protocol line that announces a message: its subject, inbox and sizes.
    fn line(&self, subject: &str, headers: Option<&HeaderMap>, payload: &[u8]) -> usize {
        let number = |bytes: usize| bytes.checked_ilog10().unwrap_or(0) as usize + 2;
        let lines = header_pairs(headers).map(|(name, text)| name.len() + text.len() + 4);
        let head = headers.map(|_| "NATS/1.0\r\n\r\n".len() + lines.sum::<usize>());
        let sizes = head.map_or(0, number) + number(head.unwrap_or(0) + payload.len());
        subject.len() + 1 + self.inbox_length + sizes
    }

    fn too_large(&self) -> Silence {
        Silence::Refused(Error::invalid(format!(
            "the value and its headers exceed the NATS server's max_payload of {} bytes",
            self.client.max_payload()
        )))
    }
}

/// A subscription for any number of answers. It is of no use once its connection has broken.
pub(crate) struct Inbox {
    pub(crate) subject: Subject,
    pub(crate) session: Arc<Session>,
    generation: Generation,
    opened: Instant,
    replies: Subscriber,
    has_heard: bool,
    posted_to: Vec<Subject>,
    longest_line: usize,
}

impl Inbox {
    pub(super) async fn open(session: Arc<Session>) -> Result<Self> {
        let (generation, opened) = (session.generation(), Instant::now());
        let subject = Subject::from(session.client.new_inbox());
        let replies = session.client.subscribe(subject.clone()).await;
        Ok(Self {
            replies: replies.map_err(|_| closed())?,
            subject,
            session,
            generation,
            opened,
            has_heard: false,
            posted_to: Vec::new(),
            longest_line: 0,
        })
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.session.is_connected() && self.session.generation() == self.generation
    }

    /// A word that no other inbox has.
    pub(crate) fn token(&self) -> &str {
        self.subject.rsplit('.').next().unwrap_or_default()
    }

    /// Sends a message whose answers come here. After a failure it is certain not to be sent.
    pub(crate) async fn post(
        &mut self,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
        until: Instant,
    ) -> Result<(), Silence> {
        let line = self.session.line(&subject, headers.as_ref(), &payload);
        (self.session.signals.admit(line)).map_err(Silence::Refused)?;
        self.longest_line = self.longest_line.max(line);
        if !self.posted_to.contains(&subject) {
            self.posted_to.push(subject.clone());
        }
        match timeout_at(until, self.publish(subject, headers, payload)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(PublishErrorKind::MaxPayloadExceeded)) => Err(self.session.too_large()),
            _ => Err(Silence::Lost("the NATS client takes no more messages")),
        }
    }

    /// Sends an empty message if that takes no waiting, for cleaning up.
    pub(crate) fn post_now(&self, subject: Subject, headers: Option<HeaderMap>) {
        let _ = unconstrained(self.publish(subject, headers, Bytes::new())).now_or_never();
    }

    async fn publish(
        &self,
        subject: Subject,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<(), PublishErrorKind> {
        let (client, inbox) = (&self.session.client, self.subject.clone());
        let sent = match headers {
            Some(it) => (client.publish_with_reply_and_headers(subject, inbox, it, payload)).await,
            None => client.publish_with_reply(subject, inbox, payload).await,
        };
        sent.map_err(|cause| cause.kind())
    }

    pub(crate) async fn next(&mut self, until: Instant) -> Result<Message, Silence> {
        let sent = Sent {
            subjects: &self.posted_to,
            longest_line: self.longest_line,
            since: self.opened,
        };
        let (session, has_heard) = (&self.session, self.has_heard);
        let deafness = || (session.signals.deafness(sent.since)).filter(|_| !has_heard);
        let reply = session.wait(sent, self.generation, deafness, until, self.replies.next());
        let reply = reply
            .await?
            .ok_or(Silence::Lost("the NATS client was closed"))?;
        self.has_heard = true;
        match reply.status {
            Some(StatusCode::NO_RESPONDERS) => Err(Silence::NoResponders),
            _ => Ok(reply),
        }
    }

    /// The next answer, if it has already arrived.
    pub(crate) fn waiting(&mut self) -> Option<Message> {
        unconstrained(self.replies.next()).now_or_never()?
    }

    /// Why the server did not take one of the messages, if it has said so.
    pub(crate) fn refusal(&self) -> Option<Error> {
        self.session.signals.refusal(Sent {
            subjects: &self.posted_to,
            longest_line: self.longest_line,
            since: self.opened,
        })
    }
}
