//! Notices that the server's clock has jumped forward, and so has ended TTLs early.
//!
//! A server shows no steady clock, so only a handle that was open across the jump can tell. It
//! stores the jump's length, and that message dates it for all.

mod jumps;

use crate::entries::yield_to_rivals;
use crate::jetstream::Attempt;
use crate::label::FORMAT;
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::streams::Part;
use crate::subject::STEP;
use jumps::Jumps;
use kv_core::backend::{Cause, ClockJump, Disruption, StepWatch, uptime};
use kv_core::{Revision, Timestamp};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// How long a handle that uses locks goes without looking for a jump that another has stored.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Two handles' measures of one jump may differ by this much.
const MEASURING_ERROR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Steps(Mutex<Known>);

#[derive(Default)]
struct Known {
    watch: StepWatch,
    /// The uptime at which the latest sample was asked for.
    sampled: Duration,
    /// The earliest that the clock can have shown just after the latest jump.
    landed: Option<Timestamp>,
    /// Whether the background work has yet to try storing that jump.
    is_news: bool,
    stored: Option<(Revision, Disruption)>,
    looked: Option<Instant>,
}

impl Known {
    /// The jump that this handle saw and has not stored, and where that landed.
    fn unstored(&self) -> Option<(ClockJump, Timestamp)> {
        self.watch.unreported().zip(self.landed)
    }
}

impl Steps {
    /// Takes the server's time from the reply to a request that left at the uptime `sent`.
    pub(crate) fn hear(&self, sent: Duration, time: Timestamp) {
        let mut known = self.0.lock();
        if known.watch.hear(sent, time) {
            let unobserved = uptime().saturating_sub(known.sampled).as_micros() as u64;
            let landed = Timestamp::from_micros(time.as_micros().saturating_sub(unobserved));
            (known.landed, known.is_news) = (Some(landed), true);
        }
        known.sampled = known.sampled.max(sent);
    }

    /// Takes on a jump that is yet to be stored, from the stream that held the locks before.
    pub(crate) fn inherit(&self, earlier: &Self) {
        let Some((jump, landed)) = earlier.0.lock().unstored() else {
            return;
        };
        let mut known = self.0.lock();
        known.watch.add(jump.length);
        (known.landed, known.is_news) = (known.landed.max(Some(landed)), true);
    }

    /// Takes a stored jump, which keeps the date that it was first given.
    fn learn(&self, revision: Revision, disruption: Disruption) {
        let stored = &mut self.0.lock().stored;
        if stored.is_none_or(|it| it.0 != revision) {
            *stored = Some((revision, disruption));
        }
    }

    pub(crate) fn disruptions(&self) -> impl Iterator<Item = Disruption> {
        let known = self.0.lock();
        let stored = known.stored.map(|(_, disruption)| disruption);
        (stored.into_iter()).chain(known.watch.unreported().map(|jump| jump.disruption))
    }
}

impl Shard {
    /// Stores a jump that this handle has just seen.
    pub(crate) async fn report_step(&self, until: Instant) -> Attempt<()> {
        if !self.clock.steps.0.lock().is_news {
            return Ok(());
        }
        Box::pin(self.exchange_steps(until)).await
    }

    /// Learns of every jump that this handle's samples show, or that another has stored.
    pub(crate) async fn note_steps(&self, until: Instant) -> Attempt<()> {
        let looked = self.clock.steps.0.lock().looked;
        match looked.is_some_and(|looked| looked.elapsed() < LOOK_INTERVAL) {
            true => self.report_step(until).await,
            false => Box::pin(self.exchange_steps(until)).await,
        }
    }

    async fn exchange_steps(&self, until: Instant) -> Attempt<()> {
        let (steps, began) = (&self.clock.steps.0, Instant::now());
        let ours = steps.lock().unstored();
        // The conversion may have had its last look at the stock bucket, so the copy must get it.
        let is_left = self.stream.part == Part::Cluster && self.facts().format == Some(FORMAT);
        let can_store = self.settings.may_configure() && !is_left;
        let (mut owed, mut tries) = (ours, 0);
        loop {
            let last = self.last(STEP, until).await?;
            let after = last.as_ref().map_or(0, |last| last.sequence);
            let mut next = owed.map(|(jump, _)| Jumps::of(jump.length));
            if let Some(last) = last {
                let (stored, origin) = (Jumps::read(&last.value), last.origin());
                let (length, age) = (stored.total(), self.age_of(&last, until).await?);
                let disruption = Disruption::new(Cause::ClockStep(length), age.unwrap_or_default());
                self.clock.steps.learn(origin.revision, disruption);
                owed.take_if(|(jump, landed)| {
                    *landed <= origin.time && jump.length <= length + MEASURING_ERROR
                });
                next = match owed {
                    Some((jump, _)) => {
                        let now = self.estimate(until).await?;
                        Some(stored.followed_by(origin.time, jump.length, now))
                    }
                    None => age.is_none().then_some(stored),
                };
            }
            let Some(next) = next.filter(|_| can_store) else {
                break;
            };
            let (length, value) = (next.total(), next.to_bytes());
            let swap = self.swap(STEP, after, Met::Nothing, Life::Forever, &value, until);
            match swap.await {
                Ok(None) => yield_to_rivals(&mut tries, until).await?,
                Ok(Some(sequence)) => {
                    let disruption = Disruption::new(Cause::ClockStep(length), Duration::ZERO);
                    self.clock.steps.learn(Revision::new(sequence), disruption);
                    owed = None;
                    break;
                }
                Err(fault) if fault.bars_writing() => break,
                Err(fault) => return Err(fault),
            }
        }
        let mut known = steps.lock();
        if known.unstored() == ours {
            known.is_news = false;
        }
        if let (Some((jump, _)), None) = (ours, owed) {
            known.watch.mark_reported(jump);
        }
        known.looked = Some(began);
        Ok(())
    }
}
