//! The JetStream API of one stream.
//!
//! The requests are made here, not through the driver's JetStream layer, which hides the server's
//! time, some error codes, and whether a failed write was ever sent.

mod atomic;
mod batch;
mod fault;
mod feed;
mod info;
mod messages;

pub(crate) use atomic::Outgoing;
pub(crate) use fault::{Attempt, Fault, outcome_unknown, unavailable, unreadable};
pub(crate) use feed::{Delivery, Feed, Payloads};
pub(crate) use info::{StreamInfo, StreamState};
pub(crate) use messages::{Glimpse, Lookup, Published, Route};

use crate::link::{BROKE, Link, Silence, pause};
use crate::streams::Part;
use async_nats::{Message, Subject};
use bytes::Bytes;
use fault::Refusal;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kv_core::{Bucket, Error, ErrorKind};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

/// A cluster drops requests without a word while it elects a leader, so they are repeated.
pub(crate) const REPEAT_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Stream {
    pub(crate) link: Arc<Link>,
    pub(crate) part: Part,
    pub(crate) name: String,
    /// What starts every stored subject.
    pub(crate) prefix: String,
    pub(crate) domain: Option<String>,
    api: String,
    publish_prefix: String,
    direct_prefix: String,
    has_answered: AtomicBool,
    /// Whether the stream is known to be on a server outside any cluster.
    stands_alone: AtomicBool,
    has_replicas: AtomicBool,
    /// Set once the user was not allowed to pull from a consumer.
    pushes: Arc<AtomicBool>,
    open_batches: Semaphore,
}

impl Stream {
    pub(crate) fn new(
        link: Arc<Link>,
        bucket: &Bucket,
        part: Part,
        domain: Option<String>,
    ) -> Self {
        let name = Self::name_of(bucket, part);
        // Domains map only `$KV.`, and leaves keep it apart. No stock bucket's name has a `=`.
        let prefix = match part {
            Part::Cluster => format!("$KV.{bucket}."),
            Part::Scopes => format!("$KV.{bucket}=scopes."),
        };
        let (api, publish_prefix) = match &domain {
            Some(domain) => (
                format!("$JS.{domain}.API"),
                format!("$JS.{domain}.API.{prefix}"),
            ),
            None => ("$JS.API".to_owned(), prefix.clone()),
        };
        Self {
            link,
            part,
            direct_prefix: format!("{api}.DIRECT.GET.{name}.{prefix}"),
            name,
            prefix,
            domain,
            api,
            publish_prefix,
            // The stock bucket is always asked first.
            has_answered: AtomicBool::new(part == Part::Scopes),
            stands_alone: AtomicBool::new(false),
            has_replicas: AtomicBool::new(false),
            pushes: Arc::default(),
            open_batches: Semaphore::new(atomic::OPEN_BATCHES),
        }
    }

    fn name_of(bucket: &Bucket, part: Part) -> String {
        match part {
            Part::Cluster => format!("KV_{bucket}"),
            Part::Scopes => format!("KVS_{bucket}"),
        }
    }

    /// Where servers announce that one of the bucket's streams was created, changed or deleted.
    pub(crate) fn advisory_topics(bucket: &Bucket) -> Vec<String> {
        let names = Part::ALL.map(|part| Self::name_of(bucket, part));
        names
            .map(|name| format!("$JS.EVENT.ADVISORY.STREAM.*.{name}"))
            .into()
    }

    fn is_replicated(&self) -> bool {
        self.has_replicas.load(Ordering::Relaxed)
    }

    /// Makes one round trip to the stream, and waits for no more than one attempt to connect.
    pub(crate) async fn ping(&self, until: Instant) -> Attempt<()> {
        let subject = format!("{}.STREAM.INFO.{}", self.api, self.name).into();
        let reply = loop {
            let session = self.link.connected_soon(until).await?;
            match session.request(&subject, None, Bytes::new(), until).await {
                Err(Silence::Lost(BROKE)) if Instant::now() < until => {}
                Err(Silence::Lost(cause)) => {
                    self.link.monitor.disconnected(cause);
                    return Err(unavailable(cause).into());
                }
                reply => break reply.map_err(Error::from)?,
            }
        };
        self.link.monitor.connected();
        parse_reply(&reply.payload).map(|IgnoredAny| ())
    }

    /// The buckets beside this stream, in order.
    pub(crate) async fn buckets(&self, until: Instant) -> Attempt<Vec<Bucket>> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            streams: Option<Vec<String>>,
        }

        let (subject, mut names) = (format!("{}.STREAM.NAMES", self.api), Vec::new());
        loop {
            let request = json!({"subject": "$KV.*.>", "offset": names.len()});
            let page: Page = self
                .call_at(subject.clone().into(), &request, until)
                .await?;
            let (count, total) = (names.len(), page.total);
            names.extend(page.streams.unwrap_or_default());
            if names.len() >= total || names.len() == count {
                break;
            }
        }
        let buckets = (names.iter()).filter_map(|name| name.strip_prefix("KV_")?.parse().ok());
        Ok(Vec::from_iter(BTreeSet::from_iter(buckets)))
    }

    /// Creates the stream, unless it exists.
    pub(crate) async fn create(&self, config: &Value, until: Instant) -> Attempt<()> {
        match self.command("STREAM.CREATE", config, until).await {
            Err(Fault::Refused(refusal)) if refusal.is_name_taken() => Ok(()),
            created => created,
        }
    }

    pub(crate) async fn update(&self, config: &Value, until: Instant) -> Attempt<()> {
        self.command("STREAM.UPDATE", config, until).await
    }

    pub(crate) async fn delete(&self, until: Instant) -> Attempt<()> {
        match self.command("STREAM.DELETE", &Value::Null, until).await {
            Err(Fault::NoBucket) => Ok(()),
            deleted => deleted,
        }
    }

    /// Removes the messages before `sequence`, of one subject or of all, and counts them.
    pub(crate) async fn purge(
        &self,
        subject: Option<&str>,
        sequence: u64,
        until: Instant,
    ) -> Attempt<u64> {
        #[derive(Deserialize)]
        struct Purged {
            #[serde(default)]
            purged: u64,
        }
        // Servers take 0, and some take 1, to mean "everything".
        if sequence <= 1 {
            return Ok(0);
        }
        let mut request = json!({"seq": sequence});
        if let Some(subject) = subject {
            request["filter"] = [&self.prefix, subject].concat().into();
        }
        let reply: Purged = self.call_once("STREAM.PURGE", &request, until).await?;
        Ok(reply.purged)
    }

    /// Removes one message, and says whether it was still there.
    pub(crate) async fn remove(&self, sequence: u64, until: Instant) -> Attempt<bool> {
        let request = json!({"seq": sequence, "no_erase": true});
        match self.call_once("STREAM.MSG.DELETE", &request, until).await {
            Err(Fault::Refused(refusal)) if refusal.is_no_message() => Ok(false),
            removed => removed.map(|IgnoredAny| true),
        }
    }

    /// Makes a request that must not reach another incarnation of the stream, so neither waits for
    /// a connection nor is repeated.
    async fn call_once<T: DeserializeOwned>(
        &self,
        operation: &str,
        request: &Value,
        until: Instant,
    ) -> Attempt<T> {
        self.link.connected(Instant::now()).await?;
        let subject = format!("{}.{operation}.{}", self.api, self.name).into();
        let reply = (self.link).request(&subject, None, request.to_string().into(), until);
        parse_reply(&reply.await.map_err(Error::from)?.payload)
    }

    async fn command(&self, operation: &str, request: &Value, until: Instant) -> Attempt<()> {
        let reply = self.call::<IgnoredAny>(operation, request, until).await;
        reply.map(drop)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        request: &Value,
        until: Instant,
    ) -> Attempt<T> {
        let subject = format!("{}.{operation}.{}", self.api, self.name);
        self.call_at(subject.into(), request, until).await
    }

    /// Makes an API request that is safe to repeat.
    async fn call_at<T: DeserializeOwned>(
        &self,
        subject: Subject,
        request: &Value,
        until: Instant,
    ) -> Attempt<T> {
        let payload = match request {
            Value::Null => Bytes::new(),
            request => request.to_string().into(),
        };
        let mut attempt = 2;
        loop {
            let failure = match self.ask(&subject, &payload, until).await {
                Ok(reply) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    match parse_reply(&reply.payload) {
                        Err(Fault::Refused(refusal)) if refusal.is_temporary() => {
                            refusal.into_fault()
                        }
                        reply => return reply,
                    }
                }
                Err(Silence::Refused(error) | Silence::Deaf(error)) => return Err(error.into()),
                Err(Silence::NoResponders) if !self.has_answered.load(Ordering::Relaxed) => {
                    return Err(self.no_jetstream().into());
                }
                Err(silence) => Error::from(silence).into(),
            };
            attempt += 1;
            if !pause(attempt, until).await {
                return Err(failure);
            }
        }
    }

    /// Sends a request, and again at growing intervals. The first answer to any copy counts.
    async fn ask(
        &self,
        subject: &Subject,
        payload: &Bytes,
        until: Instant,
    ) -> Result<Message, Silence> {
        let send = || self.link.request(subject, None, payload.clone(), until);
        // Copies would only add to the load of a server that is slow to answer.
        if self.stands_alone.load(Ordering::Relaxed) {
            return send().await;
        }
        let mut copies = FuturesUnordered::new();
        let mut patience = REPEAT_AFTER;
        loop {
            copies.push(send());
            if let Ok(Some(answer)) = timeout(patience, copies.next()).await {
                return answer;
            }
            patience = (patience * 2).min(REPEAT_AFTER * 4);
        }
    }

    fn no_jetstream(&self) -> Error {
        let message = match &self.domain {
            Some(domain) => format!("no JetStream answers in the domain {domain:?}"),
            None => "JetStream is switched off: start nats-server with -js".to_owned(),
        };
        Error::new(ErrorKind::Unsupported, message)
    }
}

fn parse_reply<T: DeserializeOwned>(payload: &[u8]) -> Attempt<T> {
    #[derive(Deserialize)]
    struct Envelope {
        error: Option<Refusal>,
    }
    let unreadable = |_| unreadable("reply");
    let envelope: Envelope = serde_json::from_slice(payload).map_err(unreadable)?;
    match envelope.error {
        Some(refusal) => Err(refusal.into_fault()),
        None => Ok(serde_json::from_slice(payload).map_err(unreadable)?),
    }
}
