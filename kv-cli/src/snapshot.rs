//! Each scope as it stood at one instant, taken while writers go on.
//!
//! A listing shows each key as it was at some moment of its own. A key that has no event between
//! the listing's start and a later place in the history was the same throughout, and any other is
//! what its last event up to that place made it.

use crate::archive::Entry;
use crate::exit::{Failure, Outcome, Status};
use crate::output::Progress;
use crate::spool::Spool;
use futures::TryStreamExt;
use kv_core::{Event, Filter, Result, ScopeSet, Store};

pub(crate) async fn take(store: &Store, scopes: ScopeSet, prefix: &str) -> Outcome<Spool> {
    let taken = gather(store, scopes, prefix).await.map_err(Failure::from);
    taken.map_err(|failure| match failure.status() {
        Status::LAGGED => failure.and(
            "the writers outran the history, so nothing was written: pause them, or lengthen it \
             with `kv maintain --max-events N --max-bytes N`",
        ),
        _ => failure,
    })
}

async fn gather(store: &Store, scopes: ScopeSet, prefix: &str) -> Result<Spool> {
    let (spool, progress) = (Spool::new()?, Progress::start("entries read"));
    let filter = Filter::new(scopes.clone()).prefix(prefix);
    let mut watch = store.watch(filter.clone()).await?;
    let mut listing = store.list(scopes, prefix);
    // Taking events meanwhile lets a listing outlast the history.
    loop {
        tokio::select! {
            event = watch.recv() => apply(&event?, &spool)?,
            item = listing.try_next() => {
                let Some(item) = item? else { break };
                spool.put_if_unseen(&item.into())?;
                progress.add(1);
            }
        }
    }
    let present = store.watch(filter).await?.cursor().clone();
    let mut rest = watch.until(present);
    while let Some(event) = rest.try_next().await? {
        apply(&event, &spool)?;
    }
    Ok(spool)
}

fn apply(event: &Event, spool: &Spool) -> Result<()> {
    match event.value() {
        Some(value) => spool.put(&Entry {
            line: None,
            scope: event.scope().clone(),
            key: event.key().to_owned(),
            value: value.clone(),
            expires_at: event.expires_at(),
        }),
        None => spool.remove(event.scope(), event.key()),
    }
}
