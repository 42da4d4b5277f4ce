//! Lists keys that nobody changes, of which a listing must give all or fail.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use kv_core::{Scope, Store};
use tokio::time::sleep;

use super::{Session, Stop};
use crate::check::Rule;
use crate::clock::until_next_tick;

const KEYS: usize = 40;

fn scope() -> kv_core::Result<Scope> {
    Scope::workflow("listed")
}

fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(|number| format!("fixed.{number:03}"))
}

/// Writes the keys, before any client starts.
pub(crate) async fn prepare(store: &Store) -> kv_core::Result<()> {
    let scoped = &store.scope(scope()?);
    let puts = keys().map(|key| async move { scoped.put(&key, "").await });
    try_join_all(puts).await.map(drop)
}

pub(super) async fn run(session: &Session, stop: &Stop) -> Result<()> {
    while !stop.is_due() {
        sleep(until_next_tick() + Duration::from_millis(500)).await;
        match session.store.keys(scope()?, "fixed.").to_vec().await {
            Ok(listed) if listed.iter().map(|it| it.key()).eq(keys()) => {}
            Ok(listed) => {
                let listed: Vec<_> = listed.iter().map(|it| it.key()).collect();
                session.report(
                    Rule::WholeListing,
                    format!("of {KEYS} keys, got {listed:?}"),
                )?;
            }
            Err(error) => session.expect_transient("a listing", &error)?,
        }
    }
    Ok(())
}
