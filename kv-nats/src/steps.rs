//! Notices that the server's clock has jumped forward, and so has ended TTLs early.
//!
//! A server shows no steady clock, so only a handle that was open across the jump can tell. It
//! stores the jump's length, and that message dates it for all.

use crate::entries::yield_to_rivals;
use crate::jetstream::Attempt;
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::subject::STEP;
use bytes::Bytes;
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
/// Earlier jumps in one such period count as one, which bounds the message.
const MERGED_MICROS: u64 = 60 * 60 * 1_000_000;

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

/// A stored jump, and those before it that still count. As text: `LENGTH LENGTH@TIME ...`.
struct Jumps {
    latest: Duration,
    /// Each one's length and time, newest first.
    earlier: Vec<(Duration, Timestamp)>,
}

impl Jumps {
    /// What cannot be read counts as the longest jump.
    fn read(value: &[u8]) -> Self {
        let length = |text: &str| Some(Duration::from_micros(text.parse().ok()?).min(MAX_TTL));
        let dated = |word: &str| {
            let (micros, time) = word.split_once('@')?;
            Some((length(micros)?, Timestamp::from_micros(time.parse().ok()?)))
        };
        let read = str::from_utf8(value).ok().and_then(|text| {
            let mut words = text.split(' ');
            let latest = length(words.next()?)?;
            let earlier = words.map(dated).collect::<Option<_>>()?;
            Some(Self { latest, earlier })
        });
        read.unwrap_or_else(|| Self::of(MAX_TTL))
    }

    fn of(latest: Duration) -> Self {
        let earlier = Vec::new();
        Self { latest, earlier }
    }

    fn to_bytes(&self) -> Bytes {
        let mut text = self.latest.as_micros().to_string();
        for (length, time) in &self.earlier {
            text += &format!(" {}@{}", length.as_micros(), time.as_micros());
        }
        text.into()
    }

    fn total(&self) -> Duration {
        let earlier = self.earlier.iter().map(|it| it.0);
        earlier
            .fold(self.latest, Duration::saturating_add)
            .min(MAX_TTL)
    }

    /// These, which were stored at `stored`, and a jump of `length` that is found `now`.
    fn followed_by(self, stored: Timestamp, length: Duration, now: Timestamp) -> Self {
        let mut next = Self::of(length);
        let period = |time: Timestamp| time.as_micros() / MERGED_MICROS;
        for (length, time) in std::iter::once((self.latest, stored)).chain(self.earlier) {
            // The jumps since then have aged it on the server's clock alone.
            if now.saturating_duration_since(time) >= next.total() + ADDS_UP_FOR {
                break;
            }
            let time = time.min(now);
            match next.earlier.last_mut() {
                Some(later) if period(later.1) <= period(time) => {
                    later.0 = later.0.saturating_add(length).min(MAX_TTL);
                }
                _ => next.earlier.push((length, time)),
            }
        }
        next
    }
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
        let (ours, can_store) = (steps.lock().unstored, self.settings.may_configure());
        let (mut owed, mut tries) = (ours, 0);
        loop {
            let last = self.last(STEP, until).await?;
            let after = last.as_ref().map_or(0, |last| last.sequence);
            let mut next = owed.map(|step| Jumps::of(step.length));
            if let Some(last) = last {
                let (stored, origin) = (Jumps::read(&last.value), last.origin());
                let (length, age) = (stored.total(), self.age_of(&last, until).await?);
                let disruption = Disruption::new(Cause::ClockStep(length), age.unwrap_or_default());
                self.clock.steps.learn(origin.revision, disruption);
                owed.take_if(|it| {
                    it.landed <= origin.time && it.length <= length + MEASURING_ERROR
                });
                next = match owed {
                    Some(it) => {
                        let now = self.estimate(until).await?;
                        Some(stored.followed_by(origin.time, it.length, now))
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
        if known.unstored == ours {
            (known.unstored, known.is_news) = (owed, false);
        }
        known.looked = Some(began);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// What is stored after `count` jumps of a second, which were `apart` from each other.
    fn after(count: u32, apart: Duration) -> Jumps {
        let at = |nth| Timestamp::from_micros(0).saturating_add(apart * nth);
        (1..count).fold(Jumps::of(SECOND), |jumps, nth| {
            Jumps::read(&jumps.to_bytes()).followed_by(at(nth - 1), SECOND, at(nth))
        })
    }

    #[test]
    fn jumps_add_up_only_while_a_lock_can_be_waiting_them_out() {
        assert_eq!(after(100, SECOND * 10 * 3600).total(), SECOND * 3);
        let frequent = after(5000, SECOND * 60);
        assert!((26 * 60..=28 * 60).contains(&frequent.total().as_secs()));
        assert!(frequent.earlier.len() <= 28);
    }

    #[test]
    fn a_long_jump_does_not_age_the_one_before_it() {
        let (start, long) = (Timestamp::from_micros(0), ADDS_UP_FOR * 2);
        let jumps = Jumps::of(SECOND).followed_by(start, long, start.saturating_add(long));
        assert_eq!(jumps.total(), long + SECOND);
    }

    #[test]
    fn a_damaged_message_is_the_longest_jump() {
        for text in ["", "x", "1 2", "1 2@"] {
            assert_eq!(Jumps::read(text.as_bytes()).total(), MAX_TTL);
        }
    }
}
