//! The values of the entries that this handle has just expired, which their events need.

use crate::link::Generation;
use crate::record::Record;
use bytes::Bytes;
use kv_core::Timestamp;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// More than expiry gets ahead of a watch, with the default history.
const MOST_VALUES: usize = 32_768;
const MOST_BYTES: usize = 8 << 20;
/// They are freed once expiry has rested for this long.
const REST: Duration = Duration::from_secs(5);

/// The latest, by sequence. A server that restarts can give a sequence again, so they hold for one
/// connection.
#[derive(Default)]
pub(super) struct Expired {
    generation: Generation,
    values: HashMap<u64, (Arc<str>, Timestamp, Bytes)>,
    /// Each sequence and the size of what it holds, oldest first.
    order: VecDeque<(u64, usize)>,
    bytes: usize,
    added: Option<Instant>,
}

impl Expired {
    /// Keeps a value that was asked for on the connection `generation`.
    pub(super) fn keep(&mut self, generation: Generation, subject: &Arc<str>, record: &Record) {
        let Some(deadline) = record.state.deadline() else {
            return;
        };
        if self.generation != generation {
            *self = Self {
                generation,
                ..Self::default()
            };
        }
        // A copy, since the original keeps the driver's whole read buffer alive.
        let value = Bytes::copy_from_slice(&record.value);
        let size = subject.len() + value.len();
        (self.values).insert(record.sequence, (subject.clone(), deadline, value));
        self.order.push_back((record.sequence, size));
        self.bytes += size;
        self.added = Some(Instant::now());
        while (self.order.len() > MOST_VALUES || self.bytes > MOST_BYTES)
            && let Some((sequence, size)) = self.order.pop_front()
        {
            self.values.remove(&sequence);
            self.bytes -= size;
        }
    }

    pub(super) fn value(
        &self,
        generation: Generation,
        subject: &str,
        sequence: u64,
        deadline: Timestamp,
    ) -> Option<Bytes> {
        let (its_subject, its_deadline, value) = self.values.get(&sequence)?;
        let kept = (self.generation, &**its_subject, *its_deadline);
        (kept == (generation, subject, deadline)).then(|| value.clone())
    }

    pub(super) fn tidy(&mut self) {
        if self.added.is_some_and(|added| added.elapsed() > REST) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::State;

    #[test]
    fn only_the_latest_are_kept_and_only_for_their_own_key_and_deadline() {
        let (mut expired, generation) = (Expired::default(), Generation::default());
        let [deadline, other] = [7, 8].map(Timestamp::from_micros);
        for sequence in 1..=20 {
            let state = State::Value(Some(deadline));
            let record = Record::blank(sequence, state, vec![0; 1 << 20].into());
            expired.keep(generation, &"k".into(), &record);
        }
        let has = |subject, sequence, deadline| {
            (expired.value(generation, subject, sequence, deadline)).is_some()
        };
        assert!(has("k", 20, deadline) && has("k", 14, deadline));
        assert!(!has("k", 13, deadline) && !has("j", 20, deadline) && !has("k", 20, other));
    }
}
