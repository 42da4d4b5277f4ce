use crate::record::Record;
use kv_core::backend::{Change, Position};
use kv_core::{Error, EventKind, HistoryLimits, Result, Revision, Scope, StoreId, Timestamp};
use std::collections::VecDeque;

/// An event as the history keeps it.
#[derive(Clone)]
pub(crate) enum Logged {
    Added(Record),
    Updated { new: Record, old: Record },
    Deleted(Record, Timestamp),
    Expired(Record, Timestamp),
}

impl Logged {
    #[inline]
    pub(crate) fn kind(&self) -> EventKind {
        match self {
            Self::Added(_) => EventKind::Added,
            Self::Updated { .. } => EventKind::Updated,
            Self::Deleted(..) => EventKind::Deleted,
            Self::Expired(..) => EventKind::Expired,
        }
    }

    /// What the key holds afterwards.
    #[inline]
    pub(crate) fn after(&self) -> Option<&Record> {
        match self {
            Self::Added(new) | Self::Updated { new, .. } => Some(new),
            Self::Deleted(..) | Self::Expired(..) => None,
        }
    }

    /// What the key held before.
    #[inline]
    pub(crate) fn before(&self) -> Option<&Record> {
        match self {
            Self::Added(_) => None,
            Self::Updated { old, .. } | Self::Deleted(old, _) | Self::Expired(old, _) => Some(old),
        }
    }

    /// A record with the key's address.
    #[inline]
    pub(crate) fn subject(&self) -> &Record {
        let (Self::Added(record)
        | Self::Updated { new: record, .. }
        | Self::Deleted(record, _)
        | Self::Expired(record, _)) = self;
        record
    }

    #[inline]
    fn size(&self) -> u64 {
        let size = |record: Option<&Record>| record.map_or(0, Record::size) as u64;
        size(self.before()) + size(self.after())
    }

    pub(crate) fn to_change(&self, revision: Revision) -> Option<Change> {
        let (scope, key) = Scope::split_address(self.subject().address())?;
        let old = self.before().map(Record::to_value).into();
        Some(match self {
            Self::Added(new) | Self::Updated { new, .. } => {
                Change::written(scope, key, new.to_entry(), old)
            }
            Self::Deleted(_, time) => Change::removed(scope, key, revision, *time, old, None),
            Self::Expired(record, time) => {
                Change::removed(scope, key, revision, *time, old, record.deadline())
            }
        })
    }
}

/// The newest events. Each has a revision of its own, so a revision also says where its event is.
pub(crate) struct History {
    epoch: StoreId,
    events: VecDeque<Logged>,
    newest: u64,
    bytes: u64,
    limits: HistoryLimits,
}

impl History {
    pub(crate) fn new(limits: HistoryLimits) -> Self {
        Self {
            epoch: StoreId::random(),
            events: VecDeque::new(),
            newest: 0,
            bytes: 0,
            limits,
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

    #[inline]
    pub(crate) fn push(&mut self, event: Logged) {
        self.bytes += event.size();
        while (self.events.len() as u64 >= self.limits.events() || self.bytes > self.limits.bytes())
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.size();
        }
        self.events.push_back(event);
        self.newest += 1;
    }

    /// Up to `count` of the events after a position.
    pub(crate) fn after(
        &self,
        position: Position,
        count: usize,
    ) -> Result<Vec<(Position, Logged)>> {
        let behind = self.newest.checked_sub(position.sequence());
        let Some(behind) = behind.filter(|_| position.epoch() == self.epoch) else {
            return Err(Error::lagged("the cursor is from another store"));
        };
        let Some(skipped) = (self.events.len() as u64).checked_sub(behind) else {
            return Err(Error::lagged("its next event has left the history"));
        };
        let positions = (position.sequence() + 1..).map(|at| Position::new(self.epoch, at, 0));
        let events = self.events.range(skipped as usize..).take(count).cloned();
        Ok(positions.zip(events).collect())
    }

    /// Forgets every event and takes a new identity. Revisions go on rising.
    pub(crate) fn wipe(&mut self) {
        *self = Self {
            newest: self.newest,
            ..Self::new(self.limits)
        };
    }
}
