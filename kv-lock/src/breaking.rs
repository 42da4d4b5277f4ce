//! Breaking a lock.

use crate::grant::recovery::{AllClear, disruption_after, read_current};
use crate::name::Slot;
use crate::record::{Record, Stored};
use crate::status::{held, under};
use crate::{Lock, Release};
use kv_core::{Entry, ErrorKind, Result};

/// Ends the wait that follows a disruption, and tells whether there was one. It also keeps the
/// holders that are removed next from putting their records back.
pub(crate) async fn end_recovery(lock: &Lock) -> Result<bool> {
    read_current(&lock.scoped, lock.name.main_key()).await?;
    let Some(at) = disruption_after(&lock.scoped, None) else {
        return Ok(false);
    };
    let was_waiting = lock.recovery().await?.is_some();
    AllClear::give(&lock.scoped, &lock.name, at, None).await?;
    Ok(was_waiting)
}

/// Removes the holders that it finds, and not those that follow them.
pub(crate) async fn remove_holders(lock: &Lock) -> Result<bool> {
    let mut removed = false;
    for (slot, entry) in held(&lock.scoped, &lock.name).await? {
        removed |= match Record::read(&entry) {
            Ok(record) if slot == Slot::Main && record.limit > 1 => false,
            Ok(record) => {
                let grant = Stored::of(lock, slot, record, entry.revision());
                grant.release().await? == Release::Released
            }
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                remove(lock, &lock.name.key(slot), &entry).await?
            }
            Err(error) => return Err(error),
        };
    }
    Ok(removed)
}

/// Removes whatever is damaged in the queue. Waiters keep their places.
pub(crate) async fn repair_queue(lock: &Lock) -> Result<()> {
    for (slot, entry) in under(&lock.scoped, &lock.name.ticket_prefix()).await? {
        if Record::read(&entry).is_err_and(|error| error.kind() == ErrorKind::Corrupt) {
            remove(lock, &lock.name.key(slot), &entry).await?;
        }
    }
    let tail = lock.name.tail_key();
    if let Some(entry) = lock.scoped.get(tail).await?
        && !gives_another_number(&entry)
    {
        remove(lock, tail, &entry).await?;
    }
    Ok(())
}

fn gives_another_number(tail: &Entry) -> bool {
    kv_core::backend::parse_count(tail.value()).is_some_and(|newest| newest < i64::MAX)
}

async fn remove(lock: &Lock, key: &str, entry: &Entry) -> Result<bool> {
    let removal = lock.scoped.delete(key).if_revision(entry.revision());
    Ok(removal.await?.is_applied())
}
