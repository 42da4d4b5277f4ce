//! The stream's messages in order, from a consumer that lives as long as its [`Feed`].
//!
//! A feed is never repaired. After any doubt it fails, and its owner starts another from the
//! sequence that it knows it has reached.

use super::{Attempt, Stream, unavailable, unreadable};
use crate::link::{Generation, Session, Silence, closed};
use crate::record::{Record, header_pairs};
use async_nats::{Message, Subject, Subscriber};
use futures::{FutureExt, StreamExt};
use kv_core::{Result, Timestamp};
use serde::Deserialize;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const PULL_MESSAGES: usize = 2048;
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
    session: Arc<Session>,
    generation: Generation,
    inbox: Subject,
    messages: Subscriber,
    pull_subject: Subject,
    delete_subject: Subject,
    prefix: String,
    delivered: u64,
    /// How many more messages the open pull may bring.
    expected: usize,
    /// The server's time when it made the consumer.
    pub(crate) created: Timestamp,
}

impl Stream {
    /// Starts a feed at `sequence`, or at the next message that exists.
    pub(crate) async fn feed(
        &self,
        sequence: u64,
        payloads: Payloads,
        until: Instant,
    ) -> Attempt<Feed> {
        self.feed_under(">", sequence, payloads, until).await
    }

    /// Like [`Self::feed`], for the subjects that match `filter`.
    pub(crate) async fn feed_under(
        &self,
        filter: &str,
        sequence: u64,
        payloads: Payloads,
        until: Instant,
    ) -> Attempt<Feed> {
        #[derive(Deserialize)]
        struct Consumer {
            created: Timestamp,
        }

        let session = self.link.connected(until).await?;
        let inbox = Subject::from(session.client.new_inbox());
        let name = format!("kv-{}", inbox.rsplit('.').next().unwrap_or_default());
        let subject = |operation| format!("{}.CONSUMER.{operation}.{}.{name}", self.api, self.name);
        let messages = session.client.subscribe(inbox.clone()).await;
        // It exists before the consumer does, so that a cancelled request is cleaned up too.
        let mut feed = Feed {
            generation: session.generation(),
            session,
            inbox,
            messages: messages.map_err(|_| closed())?,
            pull_subject: subject("MSG.NEXT").into(),
            delete_subject: subject("DELETE").into(),
            prefix: self.prefix.clone(),
            delivered: 0,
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
        if filter != ">" {
            request["config"]["filter_subject"] = [&self.prefix, filter].concat().into();
        }
        let created = self.call_at::<Consumer>(subject("CREATE").into(), &request, until);
        feed.created = created.await?.created;
        Ok(feed)
    }
}

impl Feed {
    /// The next messages. There are none if a second passes without any.
    pub(crate) async fn next(&mut self) -> Result<Vec<Delivery>> {
        if self.expected == 0 {
            self.pull().await?;
        }
        let until = Instant::now() + PULL_TIME + PULL_GRACE;
        let first = self.messages.next();
        let first = (self.session).wait(&self.pull_subject, self.generation, until, first);
        let mut next = match first.await {
            Ok(message) => Some(message.ok_or_else(closed)?),
            Err(Silence::Refused(error)) => return Err(error),
            Err(_) => return Err(unavailable("the NATS consumer fell silent")),
        };
        let mut deliveries = Vec::new();
        while let Some(message) = next {
            match message.status.map(|status| status.as_u16()) {
                None | Some(200) => deliveries.push(self.accept(message)?),
                Some(404 | 408) => self.expected = 0,
                Some(409) if (message.description.iter()).any(|it| ends_only_the_pull(it)) => {
                    self.expected = 0;
                }
                Some(_) => return Err(unavailable("the NATS consumer is gone")),
            }
            let waiting = tokio::task::coop::unconstrained(self.messages.next());
            next = waiting.now_or_never().flatten();
        }
        // The server fetches the next messages while the caller works on these.
        if self.expected == 0 && !deliveries.is_empty() {
            self.pull().await?;
        }
        Ok(deliveries)
    }

    async fn pull(&mut self) -> Result<()> {
        let client = &self.session.client;
        let request = json!({
            "batch": PULL_MESSAGES,
            "max_bytes": PULL_BYTES.max(client.max_payload() * 2),
            "expires": PULL_TIME.as_nanos() as u64,
        });
        let (subject, inbox) = (self.pull_subject.clone(), self.inbox.clone());
        let sent = client.publish_with_reply(subject, inbox, request.to_string().into());
        let sent = tokio::time::timeout(PULL_GRACE, sent).await;
        sent.ok().and_then(|sent| sent.ok()).ok_or_else(closed)?;
        self.expected = PULL_MESSAGES;
        Ok(())
    }

    fn accept(&mut self, message: Message) -> Result<Delivery> {
        let numbers = message.reply.as_deref().and_then(delivery_numbers);
        let [sequence, delivered, nanos, pending] = numbers.ok_or_else(|| unreadable("message"))?;
        self.expected = self.expected.saturating_sub(1);
        self.delivered += 1;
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

fn ends_only_the_pull(description: &str) -> bool {
    description.contains("MaxBytes") || description.contains("Batch Completed")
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
        let (subject, inbox) = (self.delete_subject.clone(), self.inbox.clone());
        let sent = (self.session.client).publish_with_reply(subject, inbox, Default::default());
        let _ = tokio::task::coop::unconstrained(sent).now_or_never();
    }
}
