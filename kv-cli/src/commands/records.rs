//! What `--json` prints about one key, for a command of its own or a step of `txn`.

use crate::output::Record;
use kv_core::{Entry, Revision};

pub(super) fn read(key: &str, entry: Option<&Entry>) -> Record {
    Record::of("key", key)
        .with("found", entry.is_some())
        .with_value("value", entry.map(Entry::value))
        .with("revision", entry.map(Entry::revision))
        .with("expires_at", entry.and_then(Entry::expires_at))
}

pub(super) fn put(key: &str, applied: bool, revision: Option<Revision>) -> Record {
    (Record::of("key", key).with("applied", applied)).with("revision", revision)
}

pub(super) fn deleted(key: &str, deleted: bool) -> Record {
    Record::of("key", key).with("deleted", deleted)
}

pub(super) fn counted(key: &str, count: i64, revision: Option<Revision>) -> Record {
    (Record::of("key", key).with("count", count)).with("revision", revision)
}

pub(super) fn touched(key: &str, found: bool) -> Record {
    Record::of("key", key).with("found", found)
}
