//! The stream's messages in order, from a consumer that lives as long as its [`Feed`].
//!
//! A feed is never repaired. After any doubt it fails, and its owner starts another from the
//! sequence that it knows it has reached.
//!
//! It pulls. For a user who has only the rights of stock clients, the server pushes.

use super::{Attempt, Fault, Stream, unavailable, unreadable};
use crate::link::{Inbox, Silence};
use crate::record::{Record, header, header_pairs};
use async_nats::{Message, Subject};
use bytes::Bytes;
use kv_core::backend::Backoff;
use kv_core::{ErrorKind, Result, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The driver holds about 2 KB for each message that waits, and the allocator keeps what a burst
/// took. So a pull asks for a share of the backlog, and only a long read pays for fewer round trips.
const PULL_MESSAGES: RangeInclusive<usize> = 128..=2048;
const PULLS_PER_BACKLOG: u64 = 16;
const PULL_BYTES: usize = 4 << 20;
/// How long a pull waits for messages.
const PULL_TIME: Duration = Duration::from_secs(1);
/// How long after that its end may take to arrive.
const PULL_GRACE: Duration = Duration::from_secs(2);
/// The server removes a consumer that has had no pull for this long.
const CONSUMER_IDLE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Payloads {
    Included,
    Omitted,
}

/// A message from a feed or a batch.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) subject: String,
    pub(crate) record: Record,
    /// The length of the value, even if that was omitted.
    pub(crate) value_bytes: u64,
    /// How many more messages the feed then had.
    pub(crate) pending: u64,
}

pub(crate) struct Feed {
    inbox: Inbox,
    /// `None` if the server pushes.
    pull_subject: Option<Subject>,
    pushes: Arc<AtomicBool>,
    delete_subject: Subject,
    prefix: String,
    delivered: u64,
    /// How many messages the server lets a pull ask for.
    max_batch: usize,
    pending: u64,
    /// How many more messages the open pull may bring.
    expected: usize,
    /// The server's time when it made the consumer.
    pub(crate) created: Timestamp,
}

#[derive(Deserialize)]
struct Consumer {
    created: Timestamp,
    config: Value,
    #[serde(default)]
    num_pending: u64,
}

impl Stream {
    /// Starts a feed at `sequence`, or at the next message that exists.
    pub(crate) async fn feed(
        &self,
        sequence: u64,
        payloads: Payloads,
        until: Instant,
    ) -> Attempt<Feed> {
        self.feed_under(&[">"], sequence, payloads, until).await
    }

    /// Like [`Self::feed`], for the subjects that match a filter. Several need NATS 2.10.
    pub(crate) async fn feed_under(
        &self,
        filters: &[&str],
        sequence: u64,
        payloads: Payloads,
        until: Instant,
    ) -> Attempt<Feed> {
        let (inbox, pushes) = (self.link.inbox(until).await?, self.pushes.load(Relaxed));
        let name = format!("kv-{}", inbox.token());
        let subject = |operation| format!("{}.CONSUMER.{operation}.{}.{name}", self.api, self.name);
        // It exists before the consumer does, so that a cancelled request is cleaned up too.
        let mut feed = Feed {
            inbox,
            pull_subject: (!pushes).then(|| subject("MSG.NEXT").into()),
            pushes: self.pushes.clone(),
            delete_subject: subject("DELETE").into(),
            prefix: self.prefix.clone(),
            delivered: 0,
            max_batch: usize::MAX,
            pending: 0,
            expected: 0,
            created: Timestamp::from_micros(0),
        };
        let mut request = json!({"stream_name": self.name, "config": {
            "name": name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": sequence.max(1),
            "ack_policy": "none",
            "headers_only": payloads == Payloads::Omitted,
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": CONSUMER_IDLE.as_nanos() as u64,
        }});
        let full = |filter: &&str| [&self.prefix, *filter].concat();
        match filters {
            [">"] => {}
            [filter] => request["config"]["filter_subject"] = full(filter).into(),
            _ => request["config"]["filter_subjects"] = filters.iter().map(full).collect(),
        }
        if pushes {
            request["config"]["deliver_subject"] = feed.inbox.subject.as_str().into();
            request["config"]["flow_control"] = true.into();
            request["config"]["idle_heartbeat"] = (PULL_TIME.as_nanos() as u64).into();
        }
        let consumer = self.create_consumer(subject("CREATE").into(), request, until);
        let consumer = consumer.await?;
        (feed.created, feed.pending) = (consumer.created, consumer.num_pending);
        if let Some(most @ 1..) = consumer.config["max_batch"].as_u64() {
            feed.max_batch = most as usize;
        }
        Ok(feed)
    }

    async fn create_consumer(
        &self,
        subject: Subject,
        mut request: Value,
        until: Instant,
    ) -> Attempt<Consumer> {
        let mut backoff = Backoff::for_outage();
        loop {
            let refusal = match self.call_at(subject.clone(), &request, until).await {
                Err(Fault::Refused(refusal)) => refusal,
                created => return created,
            };
            let (threshold, pause) = (
                &mut request["config"]["inactive_threshold"],
                backoff.next_pause(),
            );
            if refusal.is_past_inactive_threshold() && *threshold != 0 {
                // The stream's own then applies.
                *threshold = 0.into();
            } else if refusal.is_past_max_consumers() && Instant::now() + pause * 3 < until {
                // Those of ended watches go within seconds.
                sleep(pause).await;
            } else {
                return Err(Fault::Refused(refusal));
            }
        }
    }
}

impl Feed {
    /// How many messages the server had left to give when it last said so.
    pub(crate) fn pending(&self) -> u64 {
        self.pending
    }

    /// The next messages. There are none if a second passes without any.
    pub(crate) async fn next(&mut self) -> Result<Vec<Delivery>> {
        if self.expected == 0 {
            self.pull().await?;
        }
        let until = Instant::now() + PULL_TIME + PULL_GRACE;
        let mut next = match self.inbox.next(until).await {
            Ok(message) => Some(message),
            Err(Silence::Refused(error))
                if error.kind() == ErrorKind::PermissionDenied && self.pull_subject.is_some() =>
            {
                self.pushes.store(true, Relaxed);
                return Err(unavailable("the NATS user may not pull from a consumer"));
            }
            Err(Silence::Refused(error) | Silence::Deaf(error)) => return Err(error),
            Err(_) => return Err(unavailable("the NATS consumer fell silent")),
        };
        let (mut deliveries, mut go_ahead) = (Vec::new(), None);
        while let Some(message) = next {
            match message.status.map(|status| status.as_u16()) {
                None | Some(200) => deliveries.push(self.accept(message)?),
                // A server that pushes waits for an answer now and then, and else sends heartbeats.
                Some(100) => {
                    let stalled = header(&message, "Nats-Consumer-Stalled").map(Subject::from);
                    go_ahead = message.reply.or(stalled).or(go_ahead);
                }
                Some(404 | 408) => self.expected = 0,
                Some(409) if says(&message, "MaxBytes") => self.expected = 0,
                // Counting has shown that, and the next pull may be open by now.
                Some(409) if says(&message, "Batch Completed") => {}
                Some(_) => return Err(unavailable("the NATS consumer is gone")),
            }
            next = self.inbox.waiting();
        }
        // The server fetches the next messages while the caller works on these.
        if let Some(subject) = go_ahead {
            self.inbox.refusal().map_or(Ok(()), Err)?;
            self.post(subject, Bytes::new()).await?;
        } else if self.expected == 0 && !deliveries.is_empty() {
            self.pull().await?;
        }
        Ok(deliveries)
    }

    async fn pull(&mut self) -> Result<()> {
        let Some(subject) = self.pull_subject.clone() else {
            return Ok(());
        };
        let batch = pull_size(self.pending).min(self.max_batch);
        let request = json!({
            "batch": batch,
            "max_bytes": PULL_BYTES.max(self.inbox.session.client.max_payload() * 2),
            "expires": PULL_TIME.as_nanos() as u64,
        });
        self.post(subject, request.to_string().into()).await?;
        self.expected = batch;
        Ok(())
    }

    async fn post(&mut self, subject: Subject, payload: Bytes) -> Result<()> {
        let until = Instant::now() + PULL_GRACE;
        Ok(self.inbox.post(subject, None, payload, until).await?)
    }

    fn accept(&mut self, message: Message) -> Result<Delivery> {
        let numbers = message.reply.as_deref().and_then(delivery_numbers);
        let [sequence, delivered, nanos, pending] = numbers.ok_or_else(|| unreadable("message"))?;
        self.expected = self.expected.saturating_sub(1);
        (self.delivered, self.pending) = (self.delivered + 1, pending);
        if delivered != self.delivered {
            return Err(unavailable("a message was lost on its way from NATS"));
        }
        let headers = || header_pairs(message.headers.as_ref());
        let omitted = headers().find(|(name, _)| *name == "Nats-Msg-Size");
        let omitted = omitted.and_then(|(_, size)| size.parse().ok());
        let time = Timestamp::from_micros(nanos / 1000);
        Ok(Delivery {
            subject: (message.subject.strip_prefix(&self.prefix).unwrap_or("")).to_owned(),
            value_bytes: omitted.unwrap_or(message.payload.len() as u64),
            pending,
            record: Record::new(sequence, time, headers(), message.payload),
        })
    }
}

fn pull_size(pending: u64) -> usize {
    let share = usize::try_from(pending / PULLS_PER_BACKLOG).unwrap_or(usize::MAX);
    share.clamp(*PULL_MESSAGES.start(), *PULL_MESSAGES.end())
}

fn says(status: &Message, words: &str) -> bool {
    status.description.iter().any(|it| it.contains(words))
}

/// Reads `$JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.COUNT.SEQUENCE.DELIVERED.TIME.PENDING[.…]`.
fn delivery_numbers(reply: &str) -> Option<[u64; 4]> {
    let skipped = if reply.split('.').count() == 9 { 5 } else { 7 };
    let mut numbers = reply.split('.').skip(skipped);
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next()?, next()?])
}

impl Drop for Feed {
    fn drop(&mut self) {
        // If this is not sent, the server removes the consumer a little later by itself.
        self.inbox.post_now(self.delete_subject.clone(), None);
    }
}
