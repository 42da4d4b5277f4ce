//! Takes turns at a lock and a semaphore, and journals the moments at which each guard is valid.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kv_lock::{Guard, Lock};
use tokio::time::{sleep, timeout};

use super::{RETRY_PAUSE, Session, Stop};
use crate::Moment;
use crate::check::Rule;
use crate::history::Record;

pub(crate) const MUTEX: &str = "mutex";

/// Shorter than the longest faults, so that holders lose their locks.
const TTL: Duration = Duration::from_millis(1200);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(25);
const WAIT: Duration = Duration::from_secs(2);
const LAST_ATTEMPTS: u32 = 15;

pub(super) async fn run(session: &Session, mut rng: Rng, stop: &Stop) -> Result<()> {
    let mut holder = |name, capacity, manner| Holder {
        manner,
        session,
        name,
        capacity,
        rng: rng.fork(),
    };
    let mutex = holder(MUTEX, 1, Manner::Queue);
    let semaphore = holder("semaphore", 2, Manner::Queue);
    let vigil = holder("vigil", 1, Manner::Poll);
    tokio::try_join!(mutex.run(stop), semaphore.run(stop), vigil.run(stop)).map(drop)
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// Mostly waits its turn, and holds briefly.
    Queue,
    /// Never waits, and holds for long. So a fault finds a holder, and rivals who know nothing of it.
    Poll,
}

struct Holder<'a> {
    session: &'a Session,
    name: &'static str,
    capacity: u32,
    manner: Manner,
    rng: Rng,
}

impl Holder<'_> {
    async fn run(mut self, stop: &Stop) -> Result<()> {
        let lock = Lock::new(&self.session.store, self.name)?;
        let lock = lock.ttl(TTL)?.longest_ttl(TTL)?.limit(self.capacity)?;
        while !stop.is_due() {
            let asked = Moment::now();
            let attempt = match self.rng.u8(..10) {
                _ if self.manner == Manner::Poll => lock.try_acquire().await,
                0 | 1 => lock.try_acquire().await,
                2 => {
                    let dropped_after = Duration::from_millis(self.rng.u64(..20));
                    let acquired = timeout(dropped_after, lock.acquire()).await;
                    acquired.ok().transpose()
                }
                _ => lock.acquire_within(WAIT).await,
            };
            if let Some(guard) = self.granted(attempt)? {
                // Some holds are long enough to need renewals, and to meet a fault.
                let is_long = self.manner == Manner::Poll || self.rng.u8(..12) == 0;
                let most = if is_long { 120 } else { 4 };
                let samples = self.rng.u32(1..most);
                self.hold(guard, asked, samples, stop).await?;
            }
            sleep(Duration::from_millis(self.rng.u64(20..200))).await;
        }
        // Whatever the faults left behind, the lock must still pass from hand to hand.
        let mut errors = Vec::new();
        for attempt in 1..=LAST_ATTEMPTS {
            // On a starved machine, the steps of one acquisition outlast a short TTL.
            let lock = lock.clone().ttl(TTL * attempt)?;
            let asked = Moment::now();
            let outcome = lock.acquire_within(WAIT * attempt).await;
            errors.push(outcome.as_ref().err().map(ToString::to_string));
            if let Some(guard) = self.granted(outcome)? {
                return self.hold(guard, asked, 1, stop).await;
            }
            sleep(RETRY_PAUSE).await;
        }
        let (name, status) = (self.name, lock.status().await);
        let evidence = format!("the {name} is stuck: {status:?}, after the errors {errors:?}");
        self.session.report(Rule::Recovery, evidence)
    }

    fn granted(&self, attempt: kv_core::Result<Option<Guard>>) -> Result<Option<Guard>> {
        attempt.or_else(|error| {
            self.session
                .expect_transient(self.name, &error)
                .map(|()| None)
        })
    }

    async fn hold(&mut self, guard: Guard, asked: Moment, samples: u32, stop: &Stop) -> Result<()> {
        let grant = self.rng.u64(..);
        for _ in 0..samples {
            // Loss is final, so a guard that is valid now was valid a moment ago.
            let at = Moment::now();
            if !guard.is_held() {
                break;
            }
            self.session.journal.record(&Record::Held {
                lock: self.name.into(),
                capacity: self.capacity as usize,
                grant,
                token: guard.token().get(),
                asked,
                at,
            })?;
            if stop.is_due() {
                break;
            }
            sleep(SAMPLE_INTERVAL).await;
        }
        if self.rng.u8(..4) > 0
            && let Err(error) = guard.release().await
        {
            self.session.expect_transient("a release", &error)?;
        }
        Ok(())
    }
}
