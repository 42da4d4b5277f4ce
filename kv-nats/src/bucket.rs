//! One bucket: opening it, and keeping what we know of it and of its server's clock current.

use crate::clock::{Asked, Sample};
use crate::facts::{Facts, Label, check_replication, parse_version};
use crate::jetstream::{Attempt, Fault, Lookup, Payloads, Stream, StreamInfo};
use crate::lanes::Lanes;
use crate::link::{Generation, pause};
use crate::pace::Pace;
use crate::record::Record;
use kv_core::backend::{Cause, Disruption};
use kv_core::{Access, Error, ErrorKind, HistoryLimits, Options, Result, StoreId, Timestamp};
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A write that lands further than this past the last one known may be in a new stream.
const LEAP: u64 = 100_000;

pub(crate) struct Bucket {
    pub(crate) stream: Stream,
    pub(crate) lanes: Lanes,
    pub(crate) pace: Pace,
    /// Held while history is cut to make room. It has the newest sequence at which that was in vain.
    pub(crate) making_room: tokio::sync::Mutex<Option<u64>>,
    /// Held during a purge, which holds up every request that is queued behind it.
    pub(crate) purging: tokio::sync::Mutex<()>,
    pub(crate) read_only: bool,
    creates: bool,
    pub(crate) timeout: Duration,
    /// The bounds that this handle was asked to store.
    pub(crate) wanted_history: Option<HistoryLimits>,
    pub(crate) sync_interval: Duration,
    seen: RwLock<Seen>,
    /// Set when the facts may be out of date, until they have been read again.
    suspect: AtomicBool,
    /// The highest sequence that this incarnation of the stream is known to have reached.
    newest: AtomicU64,
    sample: Mutex<Option<Sample>>,
    sampling: tokio::sync::Mutex<()>,
}

struct Seen {
    facts: Arc<Facts>,
    asked: Asked,
    generation: Generation,
    /// When this handle last found that the stream had been replaced.
    wipe: Option<Disruption>,
}

/// How to open a bucket.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Opening {
    pub(crate) replicas: u8,
    pub(crate) read_only: bool,
    pub(crate) sync_interval: Duration,
}

impl Bucket {
    pub(crate) async fn open(
        stream: Stream,
        options: &Options,
        opening: Opening,
        until: Instant,
    ) -> Result<(Self, StreamInfo)> {
        let generation = stream.link.current().generation();
        let asked = Asked::now(generation);
        let info = match stream.info(until).await {
            Err(Fault::NoBucket) if options.get_access() != Access::Create => {
                return Err(Error::new(ErrorKind::NotFound, "it does not exist"));
            }
            Err(Fault::NoBucket) if opening.read_only => {
                let message = "it does not exist, and a read-only store does not create it";
                return Err(Error::new(ErrorKind::ReadOnly, message));
            }
            Err(Fault::NoBucket) => {
                let history = options.get_history().unwrap_or_default();
                create(&stream, history, opening.replicas, 0, until).await?
            }
            info => info?,
        };
        let bucket = Self {
            seen: RwLock::new(Seen {
                facts: Arc::new(facts_of(&stream, &info)?),
                asked,
                generation,
                wipe: None,
            }),
            stream,
            lanes: Lanes::default(),
            pace: Pace::default(),
            making_room: tokio::sync::Mutex::default(),
            purging: tokio::sync::Mutex::default(),
            read_only: opening.read_only,
            creates: options.get_access() == Access::Create && !opening.read_only,
            timeout: options.backend_timeout(),
            wanted_history: options.get_history(),
            sync_interval: opening.sync_interval,
            suspect: AtomicBool::new(false),
            newest: AtomicU64::new(info.state.last_seq),
            sample: Mutex::new(info.ts.map(|time| asked.answered(time))),
            sampling: tokio::sync::Mutex::new(()),
        };
        if let (Some(label), Some(history)) = (bucket.facts().label, options.get_history())
            && label.history != history
            && options.get_access() != Access::ReadOnly
        {
            bucket.relabel(Label { history, ..label }, until).await?;
        }
        Ok((bucket, info))
    }

    /// When a request that starts now must give up.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    /// When a message that was stored at about this time can no longer be lost with the power.
    pub(crate) fn flushed_by(&self, stored: Timestamp) -> Timestamp {
        stored.saturating_add(self.sync_interval.saturating_add(self.sync_interval / 4))
    }

    pub(crate) fn facts(&self) -> Arc<Facts> {
        self.seen.read().facts.clone()
    }

    pub(crate) fn wipe(&self) -> Option<Disruption> {
        self.seen.read().wipe
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.read_only {
            let message = "the store was opened read-only";
            return Err(Error::new(ErrorKind::ReadOnly, message));
        }
        Ok(())
    }

    /// Reads the stream's settings and state anew.
    pub(crate) async fn refresh(&self, until: Instant) -> Attempt<(Arc<Facts>, StreamInfo)> {
        let generation = self.generation();
        let asked = Asked::now(generation);
        let info = self.stream.info(until).await?;
        let facts = facts_of(&self.stream, &info);
        let facts = Arc::new(facts.inspect_err(|_| self.suspect.store(true, Relaxed))?);
        if let Some(time) = info.ts {
            self.keep_sample(asked.answered(time));
        }
        let mut seen = self.seen.write();
        if seen.asked.at <= asked.at {
            self.newest.store(info.state.last_seq, Relaxed);
            let wipe =
                (facts.id != seen.facts.id).then(|| Disruption::new(Cause::Wipe, Duration::ZERO));
            *seen = Seen {
                wipe: wipe.or(seen.wipe),
                facts: facts.clone(),
                asked,
                generation,
            };
        }
        Ok((facts, info))
    }

    /// Reads the facts again if the connection was remade, or the server has announced a change.
    pub(crate) async fn keep_current(&self, until: Instant) -> Attempt<()> {
        if self.stream.link.take_advisory() || self.seen.read().generation != self.generation() {
            self.suspect.store(true, Relaxed);
        }
        if self.suspect.load(Relaxed) {
            Box::pin(self.refresh(until)).await?;
            self.suspect.store(false, Relaxed);
        }
        Ok(())
    }

    /// See [`Self::note_write`].
    pub(crate) fn newest(&self) -> u64 {
        self.newest.load(Relaxed)
    }

    /// How many messages this handle's expiries may be ahead of its watches.
    pub(crate) fn expiry_lead(&self) -> u64 {
        (self.facts().label).map_or(u64::MAX, |label| label.history.events() / 4)
    }

    /// Gives this handle's watches a moment, if they are further behind than that.
    pub(crate) async fn let_watches_catch_up(&self) {
        let needed = self.newest().saturating_sub(self.expiry_lead());
        self.pace.wait_for(needed).await;
    }

    /// Notes that a write, sent when `before` was the newest sequence, was stored at `sequence`.
    /// If that went backwards, this is a new stream, whose id must be known before the write returns.
    pub(crate) async fn note_write(&self, before: u64, sequence: u64, until: Instant) {
        // A new stream starts far ahead.
        if sequence <= before || sequence - before > LEAP {
            self.suspect.store(true, Relaxed);
        }
        self.newest.fetch_max(sequence, Relaxed);
        // The write stands, whatever comes of this.
        let _ = self.keep_current(until).await;
    }

    /// Runs a caller's request, first creating our own bucket anew if the server has lost it.
    pub(crate) async fn serve<T, Request>(&self, request: impl Fn(Instant) -> Request) -> Result<T>
    where
        Request: Future<Output = Attempt<T>>,
    {
        let until = self.deadline();
        self.pace.note_call();
        loop {
            let attempt = async {
                // Settings that have changed may forbid the request, or call for another route.
                if self.suspect.load(Relaxed) {
                    self.keep_current(until).await?;
                }
                request(until).await
            };
            match attempt.await {
                Err(Fault::NoBucket) => Box::pin(self.recreate(until)).await?,
                result => return Ok(result?),
            }
        }
    }

    async fn recreate(&self, until: Instant) -> Attempt<()> {
        let facts = self.facts();
        let ours = facts.label.filter(|_| self.creates);
        let Some(label) = ours.filter(|_| Instant::now() < until) else {
            return Err(Fault::NoBucket);
        };
        create(
            &self.stream,
            label.history,
            facts.config.num_replicas,
            self.newest(),
            until,
        )
        .await?;
        self.refresh(until).await.map(drop)
    }

    /// Marks the stream as ours, and deepens its history.
    pub(crate) async fn relabel(&self, label: Label, until: Instant) -> Attempt<StreamInfo> {
        self.check_writable()?;
        let (_, mut info) = self.refresh(until).await?;
        label.apply_to(&mut info.config);
        self.stream.update(&info.config, until).await?;
        Ok(self.refresh(until).await?.1)
    }

    /// A subject's newest message.
    pub(crate) async fn last(&self, subject: &str, until: Instant) -> Attempt<Option<Record>> {
        self.read(Lookup::Last(subject), until).await
    }

    pub(crate) async fn read(&self, lookup: Lookup<'_>, until: Instant) -> Attempt<Option<Record>> {
        let route = self.seen.read().facts.route;
        self.stream.read(lookup, route, until).await
    }

    /// Whether the server's clock has reached `deadline`. In doubt, it asks.
    pub(crate) async fn has_passed(&self, deadline: Timestamp, until: Instant) -> Attempt<bool> {
        let sample = *self.sample.lock();
        match sample.and_then(|sample| sample.has_passed(deadline, self.generation())) {
            Some(verdict) => Ok(verdict),
            None => Ok(deadline <= Box::pin(self.now(until)).await?),
        }
    }

    /// The server's time at some moment during this call. Concurrent calls share a request.
    pub(crate) async fn now(&self, until: Instant) -> Attempt<Timestamp> {
        let called = std::time::Instant::now();
        let _turn = timeout_at(until, self.sampling.lock()).await;
        let fresh = || (*self.sample.lock()).filter(|sample| sample.asked.at >= called);
        if fresh().is_none() && self.facts().server >= [2, 10, 0] {
            self.refresh(until).await?;
        }
        if let Some(sample) = fresh() {
            return Ok(sample.server);
        }
        // NATS 2.9 tells its time only as that of a new consumer.
        let asked = Asked::now(self.generation());
        let feed = self
            .stream
            .feed(self.newest() + 1, Payloads::Omitted, until);
        let time = feed.await?.created;
        self.keep_sample(asked.answered(time));
        Ok(time)
    }

    /// About the server's time, for setting timers.
    pub(crate) async fn estimate(&self, until: Instant) -> Attempt<Timestamp> {
        let sample = *self.sample.lock();
        match sample.filter(|sample| sample.asked.at.elapsed() < Duration::from_secs(10)) {
            Some(sample) => Ok(sample.estimate()),
            None => self.now(until).await,
        }
    }

    fn keep_sample(&self, sample: Sample) {
        let mut kept = self.sample.lock();
        if kept.is_none_or(|kept| kept.asked.at <= sample.asked.at) {
            *kept = Some(sample);
        }
    }

    fn generation(&self) -> Generation {
        self.stream.link.current().generation()
    }
}

fn facts_of(stream: &Stream, info: &StreamInfo) -> Result<Facts> {
    Facts::new(info, &stream.prefix, &stream.link.server_version())
}

async fn create(
    stream: &Stream,
    history: HistoryLimits,
    replicas: u8,
    highest_seen: u64,
    until: Instant,
) -> Attempt<StreamInfo> {
    check_replication(replicas, parse_version(&stream.link.server_version()))?;
    let id = StoreId::random();
    let mut config = Label {
        id,
        history,
        adopted: false,
    }
    .new_config(&stream.name, &stream.prefix, replicas);
    // So that fencing tokens go on rising after a wipe, or a move from another store. A server tells
    // its time only of a stream that exists. NATS 2.9 ignores this.
    let now = Timestamp::from(std::time::SystemTime::now());
    config["first_seq"] = now.as_micros().max(highest_seen + 1).into();
    let mut attempt = 3;
    loop {
        let created = stream.create(&config, until).await;
        // Whoever loses a race to create it gets one of several errors, and may not see it at once.
        match stream.info(until).await {
            Err(Fault::NoBucket) if created.is_ok() && pause(attempt, until).await => attempt += 1,
            Err(fault) => return Err(created.err().unwrap_or(fault)),
            info => return info,
        }
    }
}
