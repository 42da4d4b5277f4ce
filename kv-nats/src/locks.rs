//! What a commit on a lock's key needs besides, so that the lock never has two holders.

use crate::commit::Commit;
use crate::jetstream::Attempt;
use crate::shard::Shard;
use crate::streams::Streams;
use crate::{conversion, subject};
use kv_core::backend::{Action, Transaction};
use kv_core::{Scope, ScopeKind};
use tokio::time::Instant;

/// Whether the key says who holds a lock or a permit.
pub(crate) fn is_lock(scope: &Scope, key: &str) -> bool {
    key.starts_with("held.")
        && scope.kind() == ScopeKind::Namespace
        && scope.id().is_some_and(|id| id.starts_with("kv.lock."))
}

/// The keys of the locks that a transaction may grant or renew.
fn granted<'a>(scope: &'a Scope, transaction: &'a Transaction) -> impl Iterator<Item = &'a str> {
    let steps = transaction.steps().iter();
    let puts = steps.filter(|step| matches!(step.write.action, Action::Put(_)));
    puts.map(|step| &*step.key)
        .filter(|key| is_lock(scope, key))
}

/// Call it before a commit in any scope but the cluster's.
pub(crate) async fn before_commit(
    streams: &Streams,
    shard: &Shard,
    scope: &Scope,
    transaction: &Transaction<'_>,
    until: Instant,
) -> Attempt<()> {
    streams.note_restart(until).await?;
    for step in transaction.steps().iter().filter(|_| transaction.writes()) {
        conversion::fence_lock(streams, scope, &step.key, until).await?;
    }
    for key in Vec::from_iter(granted(scope, transaction)) {
        shard.check_writable()?;
        shard.require_visible_restarts()?;
        // A jump shows only against an earlier sample, and NATS 2.9 may refuse to give one.
        if !shard.tells_time() {
            Box::pin(shard.estimate(until)).await?;
        }
        let subject = subject::of_key(scope, key);
        Box::pin(conversion::shut_out(streams, &subject, until)).await?;
    }
    Ok(())
}

/// No lock may rest on a commit's answer until it is known whether the server has restarted, or its
/// clock has jumped. Only a request tells: through a leaf, not even a restart breaks the connection.
pub(crate) async fn after_commit(
    streams: &Streams,
    shard: &Shard,
    scope: &Scope,
    commit: &Commit<'_>,
    until: Instant,
) -> Attempt<()> {
    let transaction = commit.transaction;
    let mut steps = transaction.steps().iter();
    if steps.any(|it| is_lock(scope, &it.key) && it.write.action != Action::Delete) {
        let grants = granted(scope, transaction).next().is_some();
        Box::pin(shard.sample_after(commit.write(), until)).await?;
        Box::pin(shard.note_steps(until)).await?;
        shard.keep_current(until).await?;
        shard.note_restart(grants, until).await?;
        if grants {
            shard.require_visible_restarts()?;
        }
    }
    streams.note_restart(until).await
}
