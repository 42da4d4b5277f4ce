use crate::edit::{Edit, Facts};
use bytes::Bytes;
use kv_core::backend::{Change, Position};
use kv_core::{Error, EventKind, HistoryLimits, Result, Revision, StoreId, Timestamp};
use std::collections::VecDeque;

/// An event as the history keeps it.
#[derive(Clone)]
enum Kept {
    /// Its address, new value and old value are in the history's ring of bytes.
    Copied {
        kind: EventKind,
        time: Timestamp,
        /// Zero stands for none, which takes a third off each event's size.
        deadline_micros: u64,
        start: u64,
        lengths: [u16; 3],
    },
    Whole(Box<Change>),
}

/// The newest events. Each has a revision of its own, so a revision also says where its event is.
pub(crate) struct History {
    epoch: StoreId,
    limits: HistoryLimits,
    events: VecDeque<Kept>,
    newest: u64,
    ring: VecDeque<u8>,
    /// How many bytes have left the ring.
    ring_start: u64,
    /// The size of the events that are kept whole.
    whole_bytes: usize,
}

impl History {
    pub(crate) fn new(limits: HistoryLimits) -> Self {
        Self {
            epoch: StoreId::random(),
            limits,
            events: VecDeque::new(),
            newest: 0,
            ring: VecDeque::new(),
            ring_start: 0,
            whole_bytes: 0,
        }
    }

    pub(crate) fn limits(&self) -> HistoryLimits {
        self.limits
    }

    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    #[inline]
    pub(crate) fn head(&self) -> Position {
        Position::new(self.epoch, self.newest, 0)
    }

    /// Where the next event will be.
    #[inline]
    pub(crate) fn next(&self) -> Position {
        Position::new(self.epoch, self.newest + 1, 0)
    }

    /// Appends an event whose values are small.
    #[inline]
    pub(crate) fn push_copy(&mut self, edit: &Edit<'_>) {
        let (new, old) = (edit.new_bytes(), edit.old_bytes());
        let address = edit.scope.len() + edit.key.len();
        self.make_room(address + new.len() + old.len());
        self.events.push_back(Kept::Copied {
            kind: edit.facts.kind,
            time: edit.facts.time,
            deadline_micros: edit.facts.deadline.map_or(0, Timestamp::as_micros),
            start: self.ring_start + self.ring.len() as u64,
            lengths: [address as u16, new.len() as u16, old.len() as u16],
        });
        for part in [edit.scope, edit.key.as_bytes(), new, old] {
            self.ring.extend(part);
        }
        self.newest += 1;
    }

    pub(crate) fn push_whole(&mut self, change: Change) {
        self.make_room(change.size());
        self.whole_bytes += change.size();
        self.events.push_back(Kept::Whole(change.into()));
        self.newest += 1;
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) {
        while self.events.len() as u64 >= self.limits.events()
            || (self.ring.len() + self.whole_bytes + bytes) as u64 > self.limits.bytes()
        {
            match self.events.pop_front() {
                Some(Kept::Copied { lengths, .. }) => {
                    self.ring.drain(..total(lengths));
                    self.ring_start += total(lengths) as u64;
                }
                Some(Kept::Whole(change)) => self.whole_bytes -= change.size(),
                None => break,
            }
        }
    }

    /// Up to `count` of the events after a position.
    pub(crate) fn after(&self, position: Position, count: usize) -> Result<Vec<Excerpt>> {
        let behind = self.newest.checked_sub(position.sequence());
        let Some(behind) = behind.filter(|_| position.epoch() == self.epoch) else {
            return Err(Error::lagged("the cursor is from another store"));
        };
        let Some(skipped) = (self.events.len() as u64).checked_sub(behind) else {
            return Err(Error::lagged("its next event has left the history"));
        };
        let events = self.events.range(skipped as usize..).take(count);
        let excerpts = events
            .zip(position.sequence() + 1..)
            .map(|(event, sequence)| Excerpt {
                position: Position::new(self.epoch, sequence, 0),
                event: event.clone(),
                bytes: self.bytes_of(event),
            });
        Ok(excerpts.collect())
    }

    fn bytes_of(&self, event: &Kept) -> Vec<u8> {
        let Kept::Copied { start, lengths, .. } = event else {
            return Vec::new();
        };
        let start = (start - self.ring_start) as usize;
        self.ring
            .range(start..start + total(*lengths))
            .copied()
            .collect()
    }

    /// Forgets every event and takes a new identity. Revisions go on rising.
    pub(crate) fn wipe(&mut self) {
        *self = Self {
            newest: self.newest,
            ..Self::new(self.limits)
        };
    }
}

#[inline]
fn total(lengths: [u16; 3]) -> usize {
    lengths.into_iter().map(usize::from).sum()
}

/// An event taken out of the history, to be unpacked once the lock is released.
pub(crate) struct Excerpt {
    pub(crate) position: Position,
    event: Kept,
    bytes: Vec<u8>,
}

impl Excerpt {
    pub(crate) fn into_change(self) -> Option<Change> {
        let (facts, [address, new, _]) = match self.event {
            Kept::Copied {
                kind,
                time,
                deadline_micros,
                lengths,
                ..
            } => {
                let deadline =
                    (deadline_micros != 0).then(|| Timestamp::from_micros(deadline_micros));
                (
                    Facts {
                        kind,
                        time,
                        deadline,
                    },
                    lengths,
                )
            }
            Kept::Whole(change) => return Some(*change),
        };
        let mut rest = Bytes::from(self.bytes);
        let (address, new) = (rest.split_to(address.into()), rest.split_to(new.into()));
        facts.to_change(
            &address,
            new.into(),
            rest.into(),
            Revision::new(self.position.sequence()),
        )
    }
}
