//! Atomic batches: messages that the server stores one after another, if all their conditions hold.

use super::{Attempt, Fault, Published, Stream, unavailable};
use crate::link::{Inbox, Silence, pause};
use crate::record::impossible_headers;
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use async_nats::{HeaderMap, Message, Subject};
use bytes::Bytes;
use kv_core::{Error, ErrorKind};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A stream takes 50 open batches, from all its clients together.
pub(super) const OPEN_BATCHES: usize = 16;
/// After this long without an answer, we ask whether one is still to come.
const ANSWER_TIME: Duration = Duration::from_millis(100);

/// One message of a batch.
pub(crate) struct Outgoing<'a> {
    pub(crate) subject: &'a str,
    pub(crate) headers: HeaderMap,
    pub(crate) value: Bytes,
}

/// A batch that the server may have begun to collect.
struct Batch {
    inbox: Inbox,
    /// Set until the last message is sent: the first one's subject.
    open_at: Option<Subject>,
}

impl Stream {
    /// Like [`Self::publish`], for several messages, of which the first must hold no data. It gives
    /// the last one's sequence. Without replicas, the first few may be stored in spite of a failure.
    pub(crate) async fn publish_together(
        &self,
        messages: &[Outgoing<'_>],
        until: Instant,
    ) -> Attempt<Published> {
        let turn = timeout_at(until, self.open_batches.acquire()).await;
        let _turn = turn.map_err(|_| unavailable("too many transactions are under way"))?;
        let mut attempt = 2;
        loop {
            let inbox = self.link.inbox(until).await?;
            let mut batch = Batch {
                inbox,
                open_at: None,
            };
            let failure = match self.send_batch(&mut batch, messages, until).await {
                Err(Fault::Refused(it)) if it.needs_allow_atomic() => {
                    return Err(Fault::Refused(it));
                }
                Err(fault) if fault.is_temporary() => fault,
                published => return published,
            };
            attempt += 1;
            let has_time = pause(attempt, until).await;
            // A message that the user may not publish leaves the batch incomplete.
            match batch.inbox.refusal() {
                Some(refusal) => return Err(refusal.into()),
                None if !has_time => return Err(failure),
                None => {}
            }
        }
    }

    async fn send_batch(
        &self,
        batch: &mut Batch,
        messages: &[Outgoing<'_>],
        until: Instant,
    ) -> Attempt<Published> {
        for (number, message) in (1..).zip(messages) {
            let subject = Subject::from([&self.publish_prefix, message.subject].concat());
            let mut headers = batch.numbered(message.headers.clone(), number);
            if number == messages.len() {
                headers.insert("Nats-Batch-Commit", "1");
            }
            batch.open_at.get_or_insert_with(|| subject.clone());
            let posted = (batch.inbox).post(subject, Some(headers), message.value.clone(), until);
            posted.await.map_err(Error::from)?;
            if number == 1 {
                self.await_opening(&mut batch.inbox, until).await?;
            }
        }
        batch.open_at = None;
        let opener = messages.first().map_or("", |it| it.subject);
        match self.await_answer(&mut batch.inbox, opener, until).await {
            Ok(Some(answer)) => self.acknowledgement(&answer.payload),
            Ok(None) => Ok(Published::Dropped),
            Err(Silence::Refused(error)) => Err(error.into()),
            Err(Silence::Lost(cause)) => Ok(Published::Lost(cause)),
            Err(_) => Ok(Published::Lost("the stream's leader went away")),
        }
    }

    /// A server that knows no batches would store each message alone, and says so of the first.
    async fn await_opening(&self, inbox: &mut Inbox, until: Instant) -> Attempt<()> {
        let answer = match inbox.next(until).await {
            Ok(answer) if answer.payload.is_empty() => return Ok(()),
            Err(Silence::NoResponders) => return Err(self.without_leader(until).await),
            answer => answer.map_err(Error::from)?,
        };
        Err(match self.acknowledgement(&answer.payload)? {
            Published::Stored(_) => Fault::Failed(Error::new(
                ErrorKind::Unsupported,
                "a transaction of several keys needs atomic batches, which the bucket's server \
                 does not have; nothing was written",
            )),
            _ => unavailable("NATS cannot begin a transaction now").into(),
        })
    }

    /// The first answer with a body, or `None` if the server is done with the batch and gave none.
    async fn await_answer(
        &self,
        inbox: &mut Inbox,
        opener: &str,
        until: Instant,
    ) -> Result<Option<Message>, Silence> {
        if !self.is_replicated() {
            match next_answer(inbox, until.min(Instant::now() + ANSWER_TIME)).await {
                Err(Silence::Lost(_)) => {}
                answer => return answer.map(Some),
            }
            // The stream answers in order, so the refusal of this comes after the batch's answer.
            let (headers, empty) = (
                || Some(impossible_headers(NATS_EXPECTED_LAST_SEQUENCE)),
                Bytes::new(),
            );
            let is_done = match self.publish(opener, headers, &empty, until).await {
                Err(fault) => fault.is_full(),
                Ok(published) => matches!(published, Published::Conflict(_)),
            };
            if is_done && inbox.is_connected() {
                let mut arrived = std::iter::from_fn(|| inbox.waiting());
                return Ok(arrived.find(|reply| !reply.payload.is_empty()));
            }
        }
        next_answer(inbox, until).await.map(Some)
    }
}

/// Every message but the last is answered with an empty one, unless it is refused.
async fn next_answer(inbox: &mut Inbox, until: Instant) -> Result<Message, Silence> {
    loop {
        match inbox.next(until).await? {
            reply if reply.payload.is_empty() => {}
            answer => return Ok(answer),
        }
    }
}

impl Batch {
    fn numbered(&self, mut headers: HeaderMap, number: usize) -> HeaderMap {
        headers.insert("Nats-Batch-Id", self.inbox.token());
        headers.insert("Nats-Batch-Sequence", number.to_string());
        headers
    }
}

impl Drop for Batch {
    /// A message out of turn makes the server give the batch up, and not hold its place for 10 s.
    fn drop(&mut self) {
        if let Some(subject) = self.open_at.take() {
            let headers = self.numbered(impossible_headers(NATS_EXPECTED_LAST_SEQUENCE), 999);
            self.inbox.post_now(subject, Some(headers));
        }
    }
}
