//! Reads that the reading thread may not be able to answer alone.
//!
//! An entry that fell due after the last commit may yet be renewed by one in flight, and the clock
//! may yet be set back. So it is reported absent only once it has been removed under the write lock.

use crate::Synchronous;
use crate::bucket_row::BucketRow;
use crate::clock::{Reading, now};
use crate::entries::{self, address};
use crate::worker::Worker;
use futures::future::try_join_all;
use kv_core::backend::{Committed, Step, Transaction};
use kv_core::{Entry, Error, ErrorKind, Item, Result, Revision, Scope};
use std::sync::Arc;

/// Carries out a transaction that only checks and reads.
pub(crate) async fn commit(
    reader: &Worker,
    writer: &Worker,
    scope: Scope,
    transaction: Transaction<'static>,
) -> Result<Committed> {
    let addresses = transaction.steps().iter();
    let addresses: Vec<_> = addresses.map(|step| address(&scope, &step.key)).collect();
    let shared = Arc::clone(reader.shared());
    let reading = reader.read(move |connection, name| {
        let get = |address: &Vec<u8>| entries::get(connection, name, address);
        let stored = addresses.iter().map(get).collect::<Result<Vec<_>, _>>()?;
        let (bucket, reading) = (BucketRow::find(connection, name)?, Reading::take());
        let is_settled = bucket.is_none_or(|bucket| {
            bucket.clock.is_current(reading, Synchronous::Full) && shared.knows(&bucket)
        }) && !(stored.iter().flatten())
            .any(|entry| entry.is_expired_at(reading.time));
        Ok((stored, reading.time, is_settled))
    });
    let (stored, time, is_settled) = reading.await?;
    if !is_settled && let Some(answer) = under_lock(writer, scope, transaction.clone()).await? {
        return Ok(answer);
    }
    Ok(transaction.plan(&stored, time, || Revision::new(0))?.answer)
}

/// What a key holds, once a read has found that its entry is overdue.
pub(crate) async fn settle(writer: &Worker, scope: &Scope, key: &str) -> Result<Option<Entry>> {
    let read = Transaction::from_iter([Step::read(key.to_owned())]);
    let answer = under_lock(writer, scope.clone(), read).await?;
    Ok(answer.and_then(|answer| answer.reads().first()?.clone()))
}

pub(crate) async fn settle_page(writer: &Worker, items: Vec<Item>) -> Result<Vec<Item>> {
    let now = now();
    if !items.iter().any(|item| item.entry().is_expired_at(now)) {
        return Ok(items);
    }
    let settling = items.into_iter().map(|item| async move {
        if !item.entry().is_expired_at(now) {
            return Ok(Some(item));
        }
        let (scope, key, _) = item.into_parts();
        let entry = settle(writer, &scope, &key).await?;
        Ok::<_, Error>(entry.map(|entry| Item::new(scope, key, entry)))
    });
    let settled = try_join_all(settling).await?;
    Ok(settled.into_iter().flatten().collect())
}

/// Gives `None` if the file cannot be written, so that the clock alone must decide.
async fn under_lock(
    writer: &Worker,
    scope: Scope,
    reads: Transaction<'static>,
) -> Result<Option<Committed>> {
    match writer.commit(scope, reads).await {
        Ok(answer) => Ok(Some(answer)),
        Err(error) => match error.kind() {
            ErrorKind::ReadOnly | ErrorKind::Full => Ok(None),
            ErrorKind::OutcomeUnknown => Err(Error::new(
                ErrorKind::Unavailable,
                format!("cannot remove an expired entry: {error}"),
            )),
            _ => Err(error),
        },
    }
}
