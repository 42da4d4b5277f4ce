//! Notices that the server's clock has jumped forward, and so has ended TTLs early.
//!
//! A server shows no steady clock, so only a handle that was open across the jump can tell. It
//! stores the jump's length, and that message dates it for all.

use crate::entries::yield_to_rivals;
use crate::jetstream::Attempt;
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::subject::STEP;
use kv_core::backend::{Cause, Disruption, StepWatch, uptime};
use kv_core::limits::MAX_TTL;
use kv_core::{Revision, Timestamp};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// How long a handle that uses locks goes without looking for a jump that another has stored.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Two handles' measures of one jump may differ by this much.
const MEASURING_ERROR: Duration = Duration::from_millis(250);
/// A lock may still be waiting out a jump for this long, so the next one's length includes it.
const ADDS_UP_FOR: Duration = Duration::from_secs(26 * 60 * 60);

#[derive(Default)]
pub(crate) struct Steps(Mutex<Known>);

#[derive(Default)]
struct Known {
    watch: StepWatch,
    /// The uptime at which the latest sample was asked for.
    sampled: Duration,
    unstored: Option<Step>,
    /// Whether the background work has yet to try storing that.
    is_news: bool,
    stored: Option<(Revision, Disruption)>,
    looked: Option<Instant>,
}

/// A jump that this handle saw.
#[derive(Clone, Copy, PartialEq)]
struct Step {
    length: Duration,
    /// The earliest that the clock can have shown just after it.
    landed: Timestamp,
    disruption: Disruption,
}

impl Steps {
    /// Takes the server's time from the reply to a request that left at the uptime `sent`.
    pub(crate) fn hear(&self, sent: Duration, time: Timestamp) {
        let mut known = self.0.lock();
        if let Some(length) = known.watch.hear(sent, time) {
            let length = length + known.unstored.map_or(Duration::ZERO, |it| it.length);
            let unobserved = uptime().saturating_sub(known.sampled).as_micros() as u64;
            known.unstored = Some(Step {
                length,
                landed: Timestamp::from_micros(time.as_micros().saturating_sub(unobserved)),
                disruption: Disruption::new(Cause::ClockStep(length), Duration::ZERO),
            });
            known.is_news = true;
        }
        known.sampled = known.sampled.max(sent);
    }

    pub(crate) fn disruptions(&self) -> impl Iterator<Item = Disruption> {
        let known = self.0.lock();
        let stored = known.stored.map(|(_, disruption)| disruption);
        (stored.into_iter()).chain(known.unstored.map(|step| step.disruption))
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

    /// Learns of every jump up to now that this handle can see, or that another has stored.
    pub(crate) async fn note_steps(&self, until: Instant) -> Attempt<()> {
        self.now(until).await?;
        let looked = self.clock.steps.0.lock().looked;
        match looked.is_some_and(|looked| looked.elapsed() < LOOK_INTERVAL) {
            true => self.report_step(until).await,
            false => Box::pin(self.exchange_steps(until)).await,
        }
    }

    async fn exchange_steps(&self, until: Instant) -> Attempt<()> {
        let (steps, began) = (&self.clock.steps.0, Instant::now());
        let (ours, can_store) = (steps.lock().unstored, self.settings.may_configure());
        let (mut owed, mut tries) = (ours, 0);
        loop {
            let last = self.last(STEP, until).await?;
            let after = last.as_ref().map_or(0, |last| last.sequence);
            let mut length = owed.map(|step| step.length);
            if let Some(last) = last {
                let micros = str::from_utf8(&last.value)
                    .ok()
                    .and_then(|it| it.parse().ok());
                let stored = micros.map_or(MAX_TTL, Duration::from_micros).min(MAX_TTL);
                let (origin, now) = (last.origin(), self.now(until).await?);
                let age = now.saturating_duration_since(origin.time);
                let mut known = steps.lock();
                if known.stored.is_none_or(|it| it.0 != origin.revision) {
                    let disruption = Disruption::new(Cause::ClockStep(stored), age);
                    known.stored = Some((origin.revision, disruption));
                }
                owed.take_if(|it| {
                    it.landed <= origin.time && it.length <= stored + MEASURING_ERROR
                });
                length = match owed {
                    Some(it) if age < it.length + ADDS_UP_FOR => Some(it.length + stored),
                    Some(it) => Some(it.length),
                    // The clock was set back since, so each newcomer would date the jump anew.
                    None => (now < origin.time).then_some(stored),
                };
            }
            let Some(length) = length.filter(|_| can_store) else {
                break;
            };
            let value = length.as_micros().to_string().into();
            let swap = self.swap(STEP, after, Met::Nothing, Life::Forever, &value, until);
            match swap.await {
                Ok(None) => yield_to_rivals(&mut tries, until).await?,
                Ok(Some(sequence)) => {
                    let disruption = Disruption::new(Cause::ClockStep(length), Duration::ZERO);
                    steps.lock().stored = Some((Revision::new(sequence), disruption));
                    owed = None;
                    break;
                }
                Err(fault) if fault.bars_writing() => break,
                Err(fault) => return Err(fault),
            }
        }
        let mut known = steps.lock();
        if known.unstored == ours {
            (known.unstored, known.is_news) = (owed, false);
        }
        known.looked = Some(began);
        Ok(())
    }
}
