//! The server's time, sampled and then carried forward on the monotonic clock.

use crate::jetstream::{Attempt, Lookup, Payloads};
use crate::link::Generation;
use crate::record::Record;
use crate::shard::Shard;
use crate::steps::Steps;
use kv_core::Timestamp;
use kv_core::backend::uptime;
use parking_lot::Mutex;
use std::time::{Duration, Instant, SystemTime};
use tokio::time::{Instant as Deadline, timeout_at};

/// A sample is trusted for this long, since the server's clock may be set meanwhile.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
/// Two clocks are taken to differ in rate by at most one part in this many.
const DRIFT: u32 = 1000;

/// The moment before the server was asked for its time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Asked {
    pub(crate) at: Instant,
    /// The monotonic clock stands still while the machine is suspended, and this one does not.
    wall: SystemTime,
    uptime: Duration,
    pub(crate) generation: Generation,
}

impl Asked {
    pub(crate) fn now(generation: Generation) -> Self {
        Self {
            at: Instant::now(),
            wall: SystemTime::now(),
            uptime: uptime(),
            generation,
        }
    }

    pub(crate) fn answered(self, server: Timestamp) -> Sample {
        Sample {
            asked: self,
            answered: Instant::now(),
            server,
        }
    }
}

/// The server's time at some moment between a request and its answer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    asked: Asked,
    answered: Instant,
    server: Timestamp,
}

impl Sample {
    /// Whether the server has reached `deadline`, if this sample leaves no doubt.
    fn has_passed(&self, deadline: Timestamp, generation: Generation) -> Option<bool> {
        let by_wall = self.asked.wall.elapsed().unwrap_or_default();
        let (least, most) = (
            self.answered.elapsed(),
            self.asked.at.elapsed().max(by_wall),
        );
        if most > TRUSTED_FOR || generation != self.asked.generation {
            None
        } else if deadline <= self.server.saturating_add(least - least / DRIFT) {
            Some(true)
        } else {
            (deadline > self.server.saturating_add(most + most / DRIFT)).then_some(false)
        }
    }

    /// The latest that the server's time is likely to be.
    fn estimate(&self) -> Timestamp {
        self.server.saturating_add(self.asked.at.elapsed())
    }
}

/// The latest sample of one stream's server.
pub(crate) struct ServerClock {
    sample: Mutex<Option<Sample>>,
    sampling: tokio::sync::Mutex<()>,
    pub(crate) steps: Steps,
}

impl ServerClock {
    pub(crate) fn new(sample: Option<Sample>) -> Self {
        let clock = Self {
            sample: Mutex::default(),
            sampling: tokio::sync::Mutex::default(),
            steps: Steps::default(),
        };
        if let Some(sample) = sample {
            clock.keep(sample);
        }
        clock
    }

    pub(crate) fn keep(&self, sample: Sample) {
        self.steps.hear(sample.asked.uptime, sample.server);
        let mut kept = self.sample.lock();
        if kept.is_none_or(|kept| kept.asked.at <= sample.asked.at) {
            *kept = Some(sample);
        }
    }

    fn sample(&self) -> Option<Sample> {
        *self.sample.lock()
    }
}

impl Shard {
    /// Whether the server's clock has reached `deadline`. In doubt, it asks.
    pub(crate) async fn has_passed(&self, deadline: Timestamp, until: Deadline) -> Attempt<bool> {
        let sample = self.clock.sample();
        match sample.and_then(|sample| sample.has_passed(deadline, self.generation())) {
            Some(verdict) => Ok(verdict),
            None => Ok(deadline <= Box::pin(self.now(until)).await?),
        }
    }

    /// The server's time at some moment during this call. Concurrent calls share a request.
    pub(crate) async fn now(&self, until: Deadline) -> Attempt<Timestamp> {
        let called = Instant::now();
        let _turn = timeout_at(until, self.clock.sampling.lock()).await;
        let fresh = || (self.clock.sample()).filter(|sample| sample.asked.at >= called);
        if fresh().is_none() && self.tells_time() {
            self.refresh(until).await?;
        }
        if let Some(sample) = fresh() {
            return Ok(sample.server);
        }
        // NATS 2.9 tells its time only as that of a new consumer.
        let asked = Asked::now(self.generation());
        let feed = (self.stream).feed(self.newest() + 1, Payloads::Omitted, until);
        let time = feed.await?.created;
        self.clock.keep(asked.answered(time));
        Ok(time)
    }

    /// Whether a request that creates nothing gives the server's time.
    pub(crate) fn tells_time(&self) -> bool {
        self.facts().server >= [2, 10, 0]
    }

    /// Samples the server's time, no earlier than it stored a write that left after `asked`.
    pub(crate) async fn sample_after(
        &self,
        write: Option<(Asked, u64)>,
        until: Deadline,
    ) -> Attempt<()> {
        // The message's own stamp spares a consumer, which could be refused.
        if let Some((asked, sequence)) = write.filter(|_| !self.tells_time())
            && let Some(record) = self.read(Lookup::At(sequence), until).await?
        {
            self.clock.keep(asked.answered(record.stored));
            return Ok(());
        }
        self.now(until).await.map(drop)
    }

    /// At least how long ago a message was first stored, unless the clock was set back past that.
    /// Such a message must be stored anew, or each newcomer would take it for brand new.
    pub(crate) async fn age_of(
        &self,
        record: &Record,
        until: Deadline,
    ) -> Attempt<Option<Duration>> {
        let stored = record.origin().time;
        let recent = (self.clock.sample()).filter(|it| it.asked.at.elapsed() < TRUSTED_FOR);
        let now = match recent.map(|it| it.server.saturating_add(it.answered.elapsed())) {
            Some(now) if stored <= now => now,
            _ => self.now(until).await?,
        };
        Ok((stored <= now).then(|| now.saturating_duration_since(stored)))
    }

    /// About the server's time, for setting timers.
    pub(crate) async fn estimate(&self, until: Deadline) -> Attempt<Timestamp> {
        let sample = self.clock.sample();
        match sample.filter(|sample| sample.asked.at.elapsed() < Duration::from_secs(10)) {
            Some(sample) => Ok(sample.estimate()),
            None => self.now(until).await,
        }
    }
}
