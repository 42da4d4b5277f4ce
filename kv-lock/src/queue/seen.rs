//! The leases that a waiter has seen, which it times on its own clock.
//!
//! A holder's key may come free because the store's clock jumped or its data was lost. So once
//! anything gives cause for doubt, a lease keeps its slot until it has run out here, or until an
//! event shows that it was released.

use crate::grant::recovery::AllClear;
use crate::name::Slot;
use crate::record::{Nonce, Record, ttl_of};
use crate::status::Entries;
use kv_core::{Cursor, Entry, Event, EventKind, Revision, Timestamp};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// How long one comparison of the two clocks is used.
const CLOCK_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Seen {
    leases: BTreeMap<(Slot, Nonce), SeenLease>,
    /// A time on the store's clock, and an instant that is no earlier.
    clock: Option<(Timestamp, Instant)>,
    /// From before the leases were seen, so that their releases follow it.
    pub(super) cursor: Option<Cursor>,
}

struct SeenLease {
    revision: Revision,
    ttl: Duration,
    expires_at: Timestamp,
    runs_out: Instant,
    is_in_doubt: bool,
}

impl Seen {
    pub(super) fn needs_clock(&self) -> bool {
        (self.clock).is_none_or(|(_, read)| read.elapsed() >= CLOCK_LIFETIME)
    }

    /// Takes the store's time from an entry that was written by `written`.
    pub(super) fn set_clock(&mut self, entry: &Entry, written: Instant) {
        self.clock = Some((entry.written_at(), written));
    }

    /// Takes note of the holders that were read after `cursor`.
    pub(super) fn note(&mut self, holders: &Entries, cursor: &Cursor) {
        let now = Instant::now();
        let mut earlier = std::mem::take(&mut self.leases);
        for (slot, entry) in holders {
            let (Ok(record), Some(expires_at)) = (Record::read(entry), entry.expires_at()) else {
                continue;
            };
            let (revision, ttl) = (entry.revision(), ttl_of(entry));
            let by_clock =
                (self.clock).map(|(time, at)| at + expires_at.saturating_duration_since(time));
            let runs_out = match earlier.remove(&(*slot, record.nonce)) {
                Some(same) if same.revision == revision => same.runs_out,
                _ => by_clock.map_or(now + ttl, |it| it.min(now + ttl)),
            };
            let lease = SeenLease {
                revision,
                ttl,
                expires_at,
                runs_out,
                is_in_doubt: false,
            };
            self.leases.insert((*slot, record.nonce), lease);
        }
        earlier.retain(|(slot, _), lease| {
            lease.runs_out > now && (lease.is_in_doubt || !holders.contains_key(slot))
        });
        if earlier.is_empty() || self.cursor.is_none() {
            self.cursor = Some(cursor.clone());
        }
        self.leases.append(&mut earlier);
    }

    /// Takes note of a holder's removal.
    pub(super) fn note_removal(&mut self, removal: &Event) {
        let old = removal.old_value().known().map(|old| Record::decode(old));
        let Some((_, slot)) = Slot::parse(removal.key()) else {
            return;
        };
        let nonce = old.and_then(Result::ok).map(|record| record.nonce);
        let Some(key) = nonce.map(|nonce| (slot, nonce)) else {
            return;
        };
        if removal.kind() != EventKind::Expired {
            self.leases.remove(&key);
        } else if let Some(lease) = self.leases.get_mut(&key) {
            lease.expire(removal.expires_at().unwrap_or(lease.expires_at));
        }
    }

    pub(super) fn note_release(&mut self, slot: Slot, nonce: Nonce) {
        self.leases.remove(&(slot, nonce));
    }

    pub(super) fn note_all_clear(&mut self, all_clear: &AllClear) {
        (self.leases).retain(|_, lease| !all_clear.follows(lease.revision));
    }

    /// Puts every lease in doubt.
    pub(super) fn doubt(&mut self) {
        self.clock = None;
        for lease in self.leases.values_mut() {
            lease.is_in_doubt = true;
        }
    }

    /// When, on the store's clock, a lease of `slot` that has not run out here was to expire.
    pub(super) fn expiry_in(&self, slot: Slot) -> Option<Timestamp> {
        self.running_in(slot).map(|lease| lease.expires_at).min()
    }

    pub(super) fn reserves(&self, slot: Slot) -> bool {
        self.running_in(slot).any(|lease| lease.is_in_doubt)
    }

    /// When the next lease that is in doubt runs out.
    pub(super) fn next_reservation_end(&self) -> Option<Instant> {
        let in_doubt = self.leases.values().filter(|lease| lease.is_in_doubt);
        let now = Instant::now();
        in_doubt.map(|it| it.runs_out).filter(|it| *it > now).min()
    }

    fn running_in(&self, slot: Slot) -> impl Iterator<Item = &SeenLease> {
        let all = (slot, Nonce(0, 0))..=(slot, Nonce(u64::MAX, u64::MAX));
        let leases = self.leases.range(all).map(|(_, lease)| lease);
        leases.filter(|lease| lease.runs_out > Instant::now())
    }
}

impl SeenLease {
    /// It may have been renewed or shortened since it was seen.
    fn expire(&mut self, deadline: Timestamp) {
        let (now, later) = (
            Instant::now(),
            deadline.saturating_duration_since(self.expires_at),
        );
        let sooner = self.expires_at.saturating_duration_since(deadline);
        let moved = (self.runs_out + later).checked_sub(sooner).unwrap_or(now);
        self.runs_out = moved.min(now + self.ttl);
        self.expires_at = deadline;
        self.is_in_doubt = true;
    }
}
