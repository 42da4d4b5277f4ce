//! Keeping all callers to one limit.
//!
//! A lock's holder sits at the main key. A semaphore keeps its limit there instead, and declares it
//! anew after each write of a permit, so that it outlives them all. Whoever finds another limit may
//! remove it only if it then sees no permit; a permit written after that look makes the removal
//! fail, or finds the new limit and is given back.

use crate::LockName;
use crate::record::{Record, Stored, ttl_of};
use kv_core::{Conditional, Entry, Error, Result, ScopedStore};
use std::time::Duration;

/// Compares `limit` with what the main key was just seen to hold. It gives that entry, if it has the
/// same limit, or else the other limit with which the lock is in use.
pub(crate) async fn agree(
    scoped: &ScopedStore,
    name: &LockName,
    limit: u32,
    mut main: Option<Entry>,
) -> Result<Result<Option<Entry>, u32>> {
    while let Some(entry) = &main {
        let theirs = Record::decode(entry.value())?.limit;
        if theirs == limit {
            break;
        }
        if theirs == 1 || has_permits(scoped, name, theirs).await? {
            return Ok(Err(theirs));
        }
        let removal = scoped.delete(name.main_key()).if_revision(entry.revision());
        main = match removal.await? {
            Conditional::Applied(_) => None,
            Conditional::Rejected(current) => current,
        };
    }
    Ok(Ok(main))
}

async fn has_permits(scoped: &ScopedStore, name: &LockName, limit: u32) -> Result<bool> {
    for permit in scoped.list(&name.permit_prefix()).to_vec().await? {
        if Record::decode(permit.value())?.limit == limit {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Makes the limit outlive a permit that was just written, or gives the other limit in its way.
pub(crate) async fn declare(permit: &Stored) -> Result<Option<u32>> {
    let Stored { scoped, name, .. } = permit;
    let (limit, ttl) = (permit.record.limit, permit.ttl.as_duration());
    let mut main = scoped.get(name.main_key()).await?;
    loop {
        let declared = match agree(scoped, name, limit, main).await? {
            Ok(declared) => declared,
            Err(theirs) => return Ok(Some(theirs)),
        };
        let revision = declared.as_ref().map(Entry::revision);
        let longest = declared.as_ref().map_or(Duration::ZERO, ttl_of);
        if revision > Some(permit.revision()) && longest >= ttl {
            return Ok(None);
        }
        let put = scoped.put(name.main_key(), Record::new("", limit)?.encode());
        match put.ttl(ttl.max(longest)).if_unchanged(revision).await? {
            Conditional::Applied(_) => return Ok(None),
            Conditional::Rejected(current) => main = current,
        }
    }
}

pub(crate) fn disagreement(name: &LockName, ours: u32, theirs: u32) -> Error {
    Error::invalid(format!(
        "the lock {name} is in use with a limit of {theirs}, not {ours}; all its callers must \
         give the same limit"
    ))
}
