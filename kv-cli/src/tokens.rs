//! A lock's fencing token is a revision. So when data moves to another store, that store's
//! revisions must be above the first one's.

use crate::archive;
use crate::exit::{Failure, Outcome};
use kv_core::{Info, Result, Scope, Store};
use std::time::Duration;

/// The longest wait for a store whose clock is behind the other's.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// No lock of this bucket has had a higher token.
pub(crate) async fn highest(store: &Store) -> Result<u64> {
    let scopes = match is_nats(&store.info().await?) {
        true => scratch()?.into(),
        false => archive::scopes(),
    };
    let watch = store.watch(scopes).await?;
    let positions = watch.cursor().positions().iter();
    Ok(positions.map(|it| it.sequence()).max().unwrap_or(0))
}

/// Makes sure that the bucket's next tokens are above `floor`.
pub(crate) async fn require_above(floor: u64, store: &Store) -> Outcome<()> {
    if highest(store).await? >= floor {
        return Ok(());
    }
    let mut next = next_revision(store).await?;
    // Revisions follow the store's clock, in microseconds.
    let behind = Duration::from_micros(floor.saturating_sub(next));
    if next <= floor && behind <= CLOCK_SKEW {
        tokio::time::sleep(behind).await;
        next = next_revision(store).await?;
    }
    refuse_unless_above(floor, next)
}

/// Like [`require_above`], as far as that can be told without a write.
pub(crate) async fn expect_above(floor: u64, store: &Store) -> Outcome<()> {
    let (highest, info) = (highest(store).await?, store.info().await?);
    let follows_clock = !is_nats(&info) || highest == 0;
    let by_clock = follows_clock.then(|| info.now.saturating_add(CLOCK_SKEW).as_micros());
    refuse_unless_above(floor, (highest + 1).max(by_clock.unwrap_or(0)))
}

/// There, every lock is in one stream, which the cluster scope is not in. It starts at the time of
/// its first write, and then only counts.
fn is_nats(info: &Info) -> bool {
    info.details.get("serves").unwrap_or(&info.backend) == "nats"
}

fn scratch() -> Result<Scope> {
    Scope::namespace("kv.import")
}

fn refuse_unless_above(floor: u64, next: u64) -> Outcome<()> {
    if next > floor {
        return Ok(());
    }
    Err(Failure::bad_input(format_args!(
        "nothing was imported: lock tokens would fall from {floor} to {next}, since this bucket \
         is older than the export or a clock is wrong"
    ))
    .and("import into a new bucket or, if nothing remembers a token, add --allow-lower-tokens"))
}

async fn next_revision(store: &Store) -> Result<u64> {
    let scratch = store.scope(scratch()?);
    let probe = scratch.put("probe", "").ttl(Duration::from_secs(60));
    let revision = probe.await?;
    scratch.delete("probe").await?;
    Ok(revision.get())
}
