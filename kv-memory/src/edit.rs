use crate::record::Record;
use kv_core::backend::Change;
use kv_core::{Entry, EventKind, Revision, Scope, Timestamp, Value};

/// Up to this many bytes of values, copying them into the history beats sharing them: the record
/// stays free to be rewritten in place, and an old event is dropped without touching cold memory.
const SMALL_VALUES: usize = 1024;

/// What an event says, apart from its address, values and revision.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) kind: EventKind,
    pub(crate) time: Timestamp,
    /// The new deadline or, for an expired key, the one that passed.
    pub(crate) deadline: Option<Timestamp>,
}

impl Facts {
    /// Of `new` and `old`, only those that this kind of event has are used.
    pub(crate) fn to_change(
        self,
        address: &[u8],
        new: Value,
        old: Value,
        revision: Revision,
    ) -> Option<Change> {
        let (scope, key) = Scope::split_address(address)?;
        let old = (self.kind != EventKind::Added).then_some(old).into();
        Some(match self.kind {
            EventKind::Added | EventKind::Updated => Change::written(
                scope,
                key,
                Entry::new(new, revision, self.time, self.deadline),
                old,
            ),
            EventKind::Deleted | EventKind::Expired => {
                Change::removed(scope, key, revision, self.time, old, self.deadline)
            }
        })
    }
}

/// A change to one key, about to be booked. The key's shard is locked.
pub(crate) struct Edit<'a> {
    pub(crate) facts: Facts,
    pub(crate) scope: &'a [u8],
    pub(crate) key: &'a str,
    pub(crate) new: Option<&'a [u8]>,
    pub(crate) old: Option<&'a Record>,
}

impl Edit<'_> {
    #[inline]
    pub(crate) fn new_bytes(&self) -> &[u8] {
        self.new.unwrap_or_default()
    }

    #[inline]
    pub(crate) fn old_bytes(&self) -> &[u8] {
        self.old.map_or(&[], Record::value)
    }

    /// The new value, owned, if the values are too large to copy under the ledger's lock.
    #[inline]
    pub(crate) fn large_value(&self) -> Option<Value> {
        (self.new_bytes().len() + self.old_bytes().len() > SMALL_VALUES)
            .then(|| self.new_bytes().into())
    }

    pub(crate) fn to_change(&self, new: Value, revision: Revision) -> Option<Change> {
        let address = [self.scope, self.key.as_bytes()].concat();
        let old = self.old.map(Record::to_value).unwrap_or_default();
        self.facts.to_change(&address, new, old, revision)
    }
}
