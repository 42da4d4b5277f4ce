//! What the safe defaults cost: each beside the same store with its safeguards given up.

use super::sqlite::SPANS_CHECKPOINTS;
use super::workloads::{get, put};
use crate::data::Keys;
use crate::deployment::{BackendKind, Deployment, open_unsynced, unsynced_redis};
use crate::harness::{Row, Side, Sides};
use anyhow::Result;
use kv_core::{ScopedStore, Store};
use kv_testbed::{Redis, RedisBuilder};

const KEYS: u64 = 10_000;

type Work = fn(ScopedStore, Keys) -> Side;
type Open = fn() -> futures::future::LocalBoxFuture<'static, Result<Pair>>;

/// The safe store, the other, and what they run on.
struct Pair(Store, Store, Box<dyn std::any::Any>);

pub(super) fn rows() -> Vec<Row> {
    let deployments: [(&str, &str, Open); 4] = [
        ("sqlite", "`synchronous=normal`", || Box::pin(sqlite())),
        ("redis", "no AOF, `durability=none`", || Box::pin(redis())),
        (
            "redis-server",
            "`durability=none` in place of `server`",
            || Box::pin(stock_redis()),
        ),
        (
            "redis-replica",
            "`durability=none`, same primary and replica",
            || Box::pin(replica()),
        ),
    ];
    let works: [(&str, &str, Work); 3] = [
        ("put-c1", "put", put::<1>),
        ("put-c64", "put", put::<64>),
        ("get-c64", "get", get::<64>),
    ];
    let mut rows = Vec::new();
    for (deployment, against, open) in deployments {
        for (id, name, work) in works {
            let row = Row::new(
                format!("safe-{deployment}-{id}"),
                name,
                against,
                async move || {
                    let (Pair(safe, other, kept), keys) = (open().await?, Keys::new(KEYS));
                    let side = async |store: Store| {
                        keys.fill(&store.cluster()).await?;
                        anyhow::Ok(work(store.cluster(), keys.clone()))
                    };
                    Ok(Sides::new(side(safe).await?, side(other).await?).keeping(kept))
                },
            );
            rows.push(row.rounds(5).round(SPANS_CHECKPOINTS / 2));
        }
    }
    rows
}

async fn sqlite() -> Result<Pair> {
    let (folder, other) = (
        tempfile::tempdir()?,
        Deployment::start(BackendKind::Sqlite)?,
    );
    let safe = kv_sqlite::Builder::from_path(folder.path().join("store.db"));
    Ok(Pair(
        safe.open().await?,
        other.open().await?,
        Box::new((folder, other)),
    ))
}

async fn redis() -> Result<Pair> {
    let servers = [syncing().start()?, unsynced_redis()?];
    let safe = kv_connect::open(servers[0].url()).await?;
    Ok(Pair(
        safe,
        open_unsynced(&servers[1]).await?,
        Box::new(servers),
    ))
}

async fn stock_redis() -> Result<Pair> {
    let servers = [unsynced_redis()?, unsynced_redis()?];
    let safe = kv_connect::open(format!("{}?durability=server", servers[0].url())).await?;
    Ok(Pair(
        safe,
        open_unsynced(&servers[1]).await?,
        Box::new(servers),
    ))
}

async fn replica() -> Result<Pair> {
    let primary = syncing().start()?;
    let replica = syncing().start_replica_of(&primary)?;
    let safe = kv_connect::open(primary.url()).await?;
    Ok(Pair(
        safe,
        open_unsynced(&primary).await?,
        Box::new((primary, replica)),
    ))
}

/// The testbed's own durable servers keep their files in memory, where a sync costs nothing.
fn syncing() -> RedisBuilder {
    (Redis::builder().stock()).config("appendonly yes\nappendfsync always")
}
