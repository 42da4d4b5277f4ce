//! A put or an increment of a live key, made in place with one lookup and no allocation.
//!
//! It holds the ledger only to enter its event, so that other writers have the rest of its time.

use crate::address::Address;
use crate::bucket::Bucket;
use crate::ledger::Ledger;
use crate::table::{IfBusy, RecordMut};
use kv_core::backend::{Action, Effect, NewValue, Outcome, Publisher, Step, checkpoints};
use kv_core::{Scope, Timestamp};
use parking_lot::MutexGuard;

/// About as long as another overwrite holds the ledger.
const SPINS: usize = 16;
/// After so many, the write waits its turn as a planned one.
const TRIES: usize = 3;

/// Makes the step, or gives `None` if it needs a plan, and has then changed nothing. The bucket must
/// have no cap on its bytes.
#[inline]
pub(crate) fn overwrite(
    bucket: &Bucket,
    publisher: &Publisher,
    scope: &Scope,
    step: &Step<'_>,
) -> Option<Outcome> {
    let is_plain = matches!(step.write.action, Action::Put(_) | Action::Add(_)) && !step.reads;
    if !is_plain || checkpoints::is_scope(scope) || publisher.has_watches() {
        return None;
    }
    let (mut record, mut ledger, now) = lock_both(bucket, bucket.table.address(scope, &step.key))?;
    // Only under the ledger's lock is it certain that no watch misses the event.
    if publisher.has_watches() || ledger.is_sweep_late(now) {
        return None;
    }
    let current = Some(record.live_at(now)?);
    let Ok(Effect::Store { value, expires_at }) = step.write.effect(current, now) else {
        return None;
    };
    let mut digits = itoa::Buffer::new();
    let (new, count) = match value {
        NewValue::Count(count) => (digits.format(count).as_bytes(), Some(count)),
        NewValue::Bytes(_) => (step.write.action.value()?, None),
    };
    let stamp = ledger.note_overwrite(&record, new, expires_at, now);
    let due = ledger.next_deadline();
    drop(ledger);
    record.rewrite(stamp, new);
    drop(record);
    bucket.expect_sweep(due);
    Some(match count {
        Some(count) => Outcome::Counted(count, stamp.revision),
        None => Outcome::Applied(stamp.revision),
    })
}

/// The record comes first, since fetching it is half of a write's time. Others take the ledger first,
/// so this never sleeps on one while it holds the other.
///
/// The time is from while the record was held, so no reader has seen it expire since.
#[inline]
fn lock_both<'a>(
    bucket: &'a Bucket,
    address: Address<'_>,
) -> Option<(RecordMut<'a>, MutexGuard<'a, Ledger>, Timestamp)> {
    for _ in 0..TRIES {
        let record = bucket.table.record_mut(address, IfBusy::Wait)?;
        let now = bucket.clock.now();
        for _ in 0..SPINS {
            if let Some(ledger) = bucket.ledger.try_lock() {
                let now = now.max(ledger.latest);
                return Some((record, ledger, now));
            }
            std::hint::spin_loop();
        }
        drop(record);
        let ledger = bucket.ledger.lock();
        if let Some(record) = bucket.table.record_mut(address, IfBusy::GiveUp) {
            return Some((record, ledger, bucket.clock.now()));
        }
    }
    None
}
