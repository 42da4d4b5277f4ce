//! One of a bucket's two streams, and what this handle knows of it.

use crate::clock::{Asked, ServerClock};
use crate::compaction::Denial;
use crate::facts::Facts;
use crate::fresh::{Barriers, ReadPool};
use crate::jetstream::{Attempt, Fault, Stream, StreamInfo};
use crate::label::Label;
use crate::lanes::Lanes;
use crate::link::{Generation, pause};
use crate::pace::Pace;
use crate::restarts::Restarts;
use crate::settings::Settings;
use crate::tears::WholeBatches;
use kv_core::backend::{Cause, Disruption};
use kv_core::{Error, ErrorKind, Result, Timestamp};
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

/// A write that lands further than this past the last one known may be in a new stream.
const LEAP: u64 = 100_000;

pub(crate) struct Shard {
    pub(crate) stream: Arc<Stream>,
    pub(crate) settings: Settings,
    pub(crate) clock: ServerClock,
    pub(crate) restarts: Restarts,
    pub(crate) lanes: Lanes,
    pub(crate) pace: Pace,
    pub(crate) barriers: Barriers,
    pub(crate) read_pool: ReadPool,
    pub(crate) whole_batches: WholeBatches,
    /// Held by `maintain` or by the background task, which would only repeat each other's work.
    pub(crate) compacting: tokio::sync::Mutex<()>,
    /// Held during a purge, which holds up every request that is queued behind it.
    pub(crate) purging: tokio::sync::Mutex<()>,
    /// The last [lapse](Label::lapse) that this handle has told watches of.
    pub(crate) lapse_paid: AtomicU64,
    /// Set while this handle lacks a permission that compaction needs.
    pub(crate) denial: Mutex<Option<Denial>>,
    /// What keeps background work from being done, until it next is.
    pub(crate) trouble: Mutex<Option<String>>,
    seen: RwLock<Seen>,
    /// Set when the facts may be out of date, until they have been read again.
    suspect: AtomicBool,
    /// The highest sequence that the stream is known to have reached.
    newest: AtomicU64,
}

struct Seen {
    facts: Arc<Facts>,
    moment: Moment,
    /// When the stream was last found to have lost writes.
    loss: Option<Disruption>,
    /// Whether it is no longer the stream that was opened, so that the handle must stop.
    is_replaced: bool,
}

/// What the connection had been through before a stream's info was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    asked: Asked,
    advisories: u64,
}

impl Moment {
    pub(crate) fn now(stream: &Stream) -> Self {
        Self {
            asked: Asked::now(stream.link.current().generation()),
            advisories: stream.link.advisories(),
        }
    }
}

impl Shard {
    pub(crate) fn new(
        stream: Arc<Stream>,
        settings: Settings,
        moment: Moment,
        info: &StreamInfo,
    ) -> Result<Self> {
        Ok(Self {
            seen: RwLock::new(Seen {
                facts: Arc::new(Facts::new(info, &stream)?),
                moment,
                loss: None,
                is_replaced: false,
            }),
            stream,
            settings,
            clock: ServerClock::new(info.ts.map(|time| moment.asked.answered(time))),
            restarts: Restarts::default(),
            lanes: Lanes::default(),
            pace: Pace::default(),
            barriers: Barriers::default(),
            read_pool: ReadPool::default(),
            whole_batches: WholeBatches::default(),
            compacting: tokio::sync::Mutex::default(),
            purging: tokio::sync::Mutex::default(),
            lapse_paid: AtomicU64::new(0),
            denial: Mutex::default(),
            trouble: Mutex::default(),
            suspect: AtomicBool::new(false),
            newest: AtomicU64::new(info.state.last_seq),
        })
    }

    /// When a request that starts now must give up.
    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.settings.timeout
    }

    /// When a message that was stored at about this time can no longer be lost with the power.
    pub(crate) fn flushed_by(&self, stored: Timestamp) -> Timestamp {
        let interval = self.settings.sync_interval;
        stored.saturating_add(interval.saturating_add(interval / 4))
    }

    pub(crate) fn facts(&self) -> Arc<Facts> {
        self.seen.read().facts.clone()
    }

    pub(crate) fn loss(&self) -> Option<Disruption> {
        self.seen.read().loss
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.settings.read_only {
            let message = "the store was opened read-only";
            return Err(Error::new(ErrorKind::ReadOnly, message));
        }
        Ok(())
    }

    /// Refuses a caller's write that the stream is set up to lose, unless that was accepted.
    pub(crate) fn check_durable(&self) -> Result<()> {
        let facts = self.facts();
        let (danger, remedy) = if self.settings.accepts_losses {
            return Ok(());
        } else if facts.config.storage == "memory" && !facts.is_replicated() {
            ("is lost when its server stops", "give it file storage")
        } else if facts.evicts() {
            (
                "discards live entries at its size limit",
                "remove the limit",
            )
        } else {
            return Ok(());
        };
        self.check_writable()?;
        let name = &self.stream.name;
        let message =
            format!("{name} {danger}: {remedy}, or accept that with durability=server in the URL");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Reads the stream's settings and state anew. One that was replaced counts as missing.
    pub(crate) async fn refresh(&self, until: Instant) -> Attempt<(Arc<Facts>, StreamInfo)> {
        let (moment, reached) = (Moment::now(&self.stream), self.newest());
        let info = self.stream.info(until).await;
        let read = info.and_then(|info| Ok((Arc::new(Facts::new(&info, &self.stream)?), info)));
        let (facts, info) = read.inspect_err(|_| self.suspect.store(true, Relaxed))?;
        let mut seen = self.seen.write();
        // Under the lock, so that whoever finds this sample finds these facts too.
        if let Some(time) = info.ts {
            self.clock.keep(moment.asked.answered(time));
        }
        if seen.moment.asked.at <= moment.asked.at && !seen.is_replaced {
            // A replicated stream's leader may be a little behind what it has acknowledged.
            let went_back = info.state.last_seq < reached && facts.config.num_replicas <= 1;
            let is_new = !facts.continues(&seen.facts);
            seen.is_replaced = is_new || (went_back && self.settings.syncs_every_write());
            if seen.is_replaced {
                seen.loss = Some(Disruption::new(Cause::Wipe, Duration::ZERO));
            } else {
                if went_back {
                    let stream = &self.stream.name;
                    tracing::warn!(target: "kv_nats", stream, "NATS has lost the latest writes");
                    seen.loss = Some(Disruption::new(Cause::Restart, Duration::ZERO));
                    self.newest.store(info.state.last_seq, Relaxed);
                }
                self.newest.fetch_max(info.state.last_seq, Relaxed);
                (seen.facts, seen.moment) = (facts.clone(), moment);
            }
        }
        if seen.is_replaced {
            self.suspect.store(true, Relaxed);
            return Err(Fault::NoBucket);
        }
        Ok((facts, info))
    }

    /// Reads the facts again if the connection was remade, or the server has announced a change.
    pub(crate) async fn keep_current(&self, until: Instant) -> Attempt<()> {
        let seen = self.seen.read().moment;
        if self.suspect.load(Relaxed)
            || seen.advisories != self.stream.link.advisories()
            || seen.asked.generation != self.generation()
        {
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
    /// If that went backwards, writes were lost, which must be known before this one returns.
    pub(crate) async fn note_write(&self, before: u64, sequence: u64, until: Instant) {
        // A new stream starts far ahead.
        if sequence <= before || sequence - before > LEAP {
            self.suspect.store(true, Relaxed);
        }
        self.newest.fetch_max(sequence, Relaxed);
        // The write stands, whatever comes of this.
        let _ = self.keep_current(until).await;
    }

    /// Waits out an outage, and learns what changed. That may forbid a request, or reroute it.
    pub(crate) async fn catch_up(&self, until: Instant) -> Attempt<()> {
        self.stream.link.connected(until).await?;
        self.keep_current(until).await
    }

    /// Runs a caller's request.
    pub(crate) async fn serve<T>(
        &self,
        until: Instant,
        request: impl Future<Output = Attempt<T>>,
    ) -> Attempt<T> {
        self.pace.note_call();
        self.catch_up(until).await?;
        request.await
    }

    /// Changes the stream's configuration, and leaves alone whatever `change` does not touch.
    pub(crate) async fn reconfigure(
        &self,
        until: Instant,
        change: impl Fn(&Facts, &mut serde_json::Value),
    ) -> Attempt<StreamInfo> {
        self.check_writable()?;
        for tries in 3.. {
            let (facts, mut info) = self.refresh(until).await?;
            change(&facts, &mut info.config);
            match self.stream.update(&info.config, until).await {
                // Beside another update, a 2.10 cluster finds the stream in its own way.
                Err(Fault::Refused(it)) if it.is_overlap() && pause(tries, until).await => {}
                updated => {
                    updated?;
                    break;
                }
            }
        }
        Ok(self.refresh(until).await?.1)
    }

    /// Changes the stream's label as it now is, if it has one.
    pub(crate) async fn relabel(&self, until: Instant, change: impl Fn(&mut Label)) -> Attempt<()> {
        let apply = |facts: &Facts, config: &mut _| {
            if let Some(mut label) = facts.label {
                change(&mut label);
                label.apply_to(config);
            }
        };
        self.reconfigure(until, apply).await.map(drop)
    }

    /// Stores the bounds that the handle was opened with, if the stream is ours and has others.
    pub(crate) async fn store_wanted_history(&self, until: Instant) -> Attempt<()> {
        let wanted = (self.settings.wanted_history).filter(|_| self.settings.may_configure());
        if let (Some(label), Some(history)) = (self.facts().label, wanted)
            && label.history != history
        {
            self.relabel(until, |it| it.history = history).await?;
        }
        Ok(())
    }

    pub(crate) fn generation(&self) -> Generation {
        self.stream.link.current().generation()
    }
}
