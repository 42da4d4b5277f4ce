use kv_core::backend::{Change, Edit, Extent, LogPage, Position, Wanted, checkpoints};
use kv_core::{Entry, Error, ErrorKind, EventKind, HistoryLimits, Result, Revision};
use kv_core::{Scope, StoreId, Timestamp, Value};
use std::collections::{BTreeMap, VecDeque};

/// How much a page copies out under one hold of the lock.
const PAGE_EVENTS: usize = 256;
const PAGE_BYTES: usize = 1 << 20;

/// The newest events. Their bytes are copied into one ring, so that a write allocates nothing for
/// its event and frees no cold memory to make room.
pub(crate) struct History {
    epoch: StoreId,
    limits: HistoryLimits,
    events: VecDeque<Event>,
    /// Each event's address, new value and old value.
    ring: VecDeque<u8>,
    /// How many events have been dropped, and how many bytes with them.
    trimmed: u64,
    trimmed_bytes: u64,
    /// How many checkpoints stand at each sequence.
    holds: BTreeMap<u64, usize>,
}

/// All of an event but its address and values.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) kind: EventKind,
    pub(crate) revision: Revision,
    pub(crate) time: Timestamp,
    /// The new deadline or, for an expired key, the one that passed.
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) continues_commit: bool,
}

struct Event {
    facts: Facts,
    /// Where its address, new value and old value start, and where they end.
    bounds: [u64; 4],
}

impl History {
    pub(crate) fn new(limits: HistoryLimits) -> Self {
        Self {
            epoch: StoreId::random(),
            limits,
            events: VecDeque::new(),
            ring: VecDeque::new(),
            trimmed: 0,
            trimmed_bytes: 0,
            holds: BTreeMap::new(),
        }
    }

    pub(crate) fn limits(&self) -> HistoryLimits {
        self.limits
    }

    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    pub(crate) fn head(&self) -> Position {
        self.position(self.trimmed + self.events.len() as u64)
    }

    pub(crate) fn oldest(&self) -> Position {
        self.position(self.trimmed)
    }

    /// Drops every event, and counts them.
    pub(crate) fn clear(&mut self) -> u64 {
        let events = std::mem::take(&mut self.events).len() as u64;
        self.trimmed += events;
        self.trimmed_bytes += std::mem::take(&mut self.ring).len() as u64;
        events
    }

    pub(crate) fn position(&self, sequence: u64) -> Position {
        Position::new(self.epoch, sequence, 0)
    }

    pub(crate) fn append_edit(&mut self, scope: &Scope, edit: &Edit<'_>) {
        let expired = edit.old.filter(|_| edit.kind == EventKind::Expired);
        let facts = Facts {
            kind: edit.kind,
            revision: edit.revision,
            time: edit.time,
            deadline: edit.new.as_ref().or(expired).and_then(Entry::expires_at),
            continues_commit: edit.continues,
        };
        self.append(
            [scope.encoded(), edit.key.as_bytes()],
            facts,
            bytes_of(edit.new.as_ref()),
            bytes_of(edit.old),
        );
    }

    /// The address may come in two pieces.
    pub(crate) fn append(&mut self, address: [&[u8]; 2], facts: Facts, new: &[u8], old: &[u8]) {
        let [start, rest] = address;
        self.trim(1, start.len() + rest.len() + new.len() + old.len());
        let mut bounds = [self.trimmed_bytes + self.ring.len() as u64; 4];
        self.ring.extend(start);
        for (end, part) in bounds[1..].iter_mut().zip([rest, new, old]) {
            self.ring.extend(part);
            *end = self.trimmed_bytes + self.ring.len() as u64;
        }
        self.events.push_back(Event { facts, bounds });
    }

    /// Notes an edit of a checkpoint.
    pub(crate) fn move_hold(&mut self, edit: &Edit<'_>) {
        let epoch = self.epoch;
        let sequence =
            |entry: Option<&Entry>| match checkpoints::cursor(entry?.value())?.positions() {
                [position] if position.epoch() == epoch => Some(position.sequence()),
                _ => None,
            };
        if let Some(new) = sequence(edit.new.as_ref()) {
            *self.holds.entry(new).or_default() += 1;
        }
        if let Some(old) = sequence(edit.old) {
            match self.holds.get_mut(&old) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.holds.remove(&old)),
            }
        }
        self.trim(0, 0);
        // A checkpoint that has caught up leaves the rings far larger than they need be.
        if self.events.capacity() > 4 * self.events.len() {
            self.events.shrink_to_fit();
            self.ring.shrink_to_fit();
        }
    }

    /// Drops old events until there is room for so many more.
    fn trim(&mut self, events: usize, bytes: usize) {
        while let Some(oldest) = self.events.front() {
            let limits = match self.holds.contains_key(&self.trimmed) {
                true => self.limits.held(),
                false => self.limits,
            };
            if (self.events.len() + events) as u64 <= limits.events()
                && (self.ring.len() + bytes) as u64 <= limits.bytes()
            {
                return;
            }
            let [start, .., end] = oldest.bounds;
            self.ring.drain(..(end - start) as usize);
            self.events.pop_front();
            (self.trimmed, self.trimmed_bytes) = (self.trimmed + 1, end);
        }
    }

    pub(crate) fn read(&self, after: Position, wanted: &Wanted) -> Result<LogPage> {
        Extent::new(self.epoch, self.trimmed, self.head().sequence()).check(after)?;
        let events = self
            .events
            .range((after.sequence() - self.trimmed) as usize..);
        let (mut page, mut bytes) = (LogPage::new(after), 0);
        for (event, sequence) in events.take(PAGE_EVENTS).zip(after.sequence() + 1..) {
            let address = self.part(event, 0);
            let (scope, key) = Scope::split_address(&address)
                .ok_or_else(|| Error::new(ErrorKind::Corrupt, "an event has no address"))?;
            if wanted.matches(&scope, key) {
                let change = self.change(event, scope, key);
                bytes += change.size();
                page.push(self.position(sequence), change);
            } else {
                page.pass_over(self.position(sequence), scope, key);
            }
            if event.facts.continues_commit {
                page.continue_commit();
            }
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }

    fn change(&self, event: &Event, scope: Scope, key: &str) -> Change {
        let Facts {
            kind,
            revision,
            time,
            deadline,
            ..
        } = event.facts;
        let old = (kind != EventKind::Added).then(|| Value::from(self.part(event, 2)));
        match kind {
            EventKind::Added | EventKind::Updated => {
                let entry = Entry::new(self.part(event, 1).into(), revision, time, deadline);
                Change::written(scope, key, entry, old.into())
            }
            _ => Change::removed(scope, key, revision, time, old.into(), deadline),
        }
    }

    fn part(&self, event: &Event, index: usize) -> Vec<u8> {
        let offset = |index: usize| (event.bounds[index] - self.trimmed_bytes) as usize;
        let (start, end) = (offset(index), offset(index + 1));
        let (front, back) = self.ring.as_slices();
        let [start_back, end_back] = [start, end].map(|it| it.saturating_sub(front.len()));
        let front = &front[start.min(front.len())..end.min(front.len())];
        [front, &back[start_back..end_back]].concat()
    }
}

fn bytes_of(entry: Option<&Entry>) -> &[u8] {
    entry.map_or(&[], |entry| entry.value())
}
