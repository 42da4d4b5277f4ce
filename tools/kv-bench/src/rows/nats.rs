//! kv-nats beside the driver's `kv::Store`. Each side has a server of its own.

use super::workloads::{self, value};
use crate::data::{Keys, VALUE, in_bulk, key};
use crate::harness::{Row, Side, Sides};
use anyhow::{Context, Result, ensure};
use async_nats::jetstream::kv::{Store, UpdateErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::{ready, try_join_all};
use kv_core::ScopedStore;
use kv_testbed::Nats;
use std::hint::black_box;
use std::time::Duration;

const KEYS: u64 = 100_000;
/// Few enough that listing them all, over and over, takes seconds.
const KEYS_MID_TOKEN: u64 = 20_000;
/// Five rounds this long write the history several times over, and so pay for compaction.
const SPANS_COMPACTION: Duration = Duration::from_secs(2);

pub(super) fn rows() -> Vec<Row> {
    let (get, put) = ("async-nats kv.get", "async-nats kv.put");
    let (hot, retry_loop) = ("increment one key", "entry + update retry loop");
    let (listing, filter) = ("100 of 100k keys, with values", "keys(), filter, gets");
    let mid_token = "100 of 20k keys, by a prefix without a dot";
    vec![
        Row::new("nats-get-c64", "get, one replica", get, gets::<64>).target(0.85, 1.1),
        Row::new("nats-put-c64", "put", put, puts::<64>)
            .target(0.8, 1.1)
            .round(SPANS_COMPACTION)
            .rounds(5),
        Row::new("nats-incr-hot-c64", hot, retry_loop, increments).target(6.0, 12.0),
        Row::new("nats-list", listing, filter, lists)
            .target(5.0, 250.0)
            .rounds(5),
        Row::new("nats-get-c1", "get, one replica", get, gets::<1>),
        Row::new("nats-put-c1", "put", put, puts::<1>),
        Row::new("nats-list-mid-token", mid_token, filter, lists_mid_token).rounds(5),
    ]
}

/// Both sides, on buckets that hold this many keys. The peer's keeps no history, as by default.
async fn sides(
    count: u64,
    ours: fn(ScopedStore, Keys) -> Side,
    peer: fn(Store, Keys) -> Side,
) -> Result<Sides> {
    let (servers, keys) = ([Nats::start()?, Nats::start()?], Keys::new(count));
    let scoped = kv_connect::open(servers[0].url()).await?.cluster();
    keys.fill(&scoped).await?;

    let jetstream = async_nats::jetstream::new(async_nats::connect(servers[1].url()).await?);
    // What `create_key_value` makes, but that call fails on NATS 2.9.
    let config = Config {
        name: "KV_kv".into(),
        subjects: vec!["$KV.kv.>".into()],
        max_messages_per_subject: 1,
        discard: DiscardPolicy::New,
        allow_direct: true,
        allow_rollup: true,
        deny_delete: true,
        ..Config::default()
    };
    jetstream.create_stream(config).await?;
    let stock = jetstream.get_key_value("kv").await?;
    let put = async |key| Ok(stock.put(key, Bytes::from_static(VALUE)).await.map(drop)?);
    in_bulk(keys.sorted(), put).await?;
    Ok(Sides::new(ours(scoped, keys.clone()), peer(stock, keys)).keeping(servers))
}

async fn gets<const TASKS: u64>() -> Result<Sides> {
    sides(KEYS, workloads::get::<TASKS>, |stock, keys| {
        Side::operations(TASKS, async move |number| {
            black_box(stock.get(keys.pick(number)).await?).context("a key is missing")?;
            Ok(())
        })
    })
    .await
}

async fn puts<const TASKS: u64>() -> Result<Sides> {
    sides(KEYS, workloads::put::<TASKS>, |stock, keys| {
        Side::operations(TASKS, async move |number| {
            let value = Bytes::copy_from_slice(&value(number));
            black_box(stock.put(keys.pick(number), value).await?);
            Ok(())
        })
    })
    .await
}

async fn increments() -> Result<Sides> {
    sides(1, workloads::increment, |stock, _| {
        Side::operations(64, async move |_| increment(&stock).await)
    })
    .await
}

async fn increment(stock: &Store) -> Result<()> {
    loop {
        let (count, revision): (i64, _) = match stock.entry("counter").await? {
            Some(entry) => (str::from_utf8(&entry.value)?.parse()?, entry.revision),
            None => (0, 0),
        };
        let next = (count + 1).to_string().into();
        match stock.update("counter", next, revision).await {
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => {}
            updated => return Ok(updated.map(drop)?),
        }
    }
}

async fn lists() -> Result<Sides> {
    sides(KEYS, workloads::list, stock_list).await
}

async fn lists_mid_token() -> Result<Sides> {
    let ours = |scoped: ScopedStore, keys: Keys| {
        Side::operations(1, async move |number| {
            let prefix = prefix(&keys, number);
            let listed = scoped.list(prefix.trim_end_matches('.')).to_vec().await?;
            ensure!(listed.len() == 100, "{} keys were listed", listed.len());
            Ok(())
        })
    };
    sides(KEYS_MID_TOKEN, ours, stock_list).await
}

fn stock_list(stock: Store, keys: Keys) -> Side {
    Side::operations(1, async move |number| {
        let prefix = prefix(&keys, number);
        let all = stock.keys().await?;
        let wanted = all.try_filter(|key| ready(key.starts_with(&prefix)));
        let mut wanted: Vec<_> = wanted.try_collect().await?;
        wanted.sort_unstable();
        let values = try_join_all(wanted.iter().map(|key| stock.get(key))).await?;
        let found = values.iter().flatten().count();
        ensure!(found == 100, "{found} keys were listed");
        Ok(())
    })
}

/// What 100 of the keys start with.
fn prefix(keys: &Keys, number: u64) -> String {
    let mut first = key(number * 100 % keys.count());
    first.truncate(first.len() - 2);
    first
}
