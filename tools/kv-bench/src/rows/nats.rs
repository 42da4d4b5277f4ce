//! kv-nats beside the driver's `kv::Store`. Each side has servers of its own.

use super::at_other_sizes;
use super::workloads::{self, KEYS, Work, expect_found, expect_hundred};
use crate::data::{Data, VALUE_BYTES, in_bulk, joined, prefix, run_in};
use crate::harness::{Row, Side, Sides, operations};
use anyhow::{Context, Result};
use async_nats::jetstream::kv::{Store, UpdateErrorKind};
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use bytes::Bytes;
use futures::TryStreamExt;
use kv_core::ScopedStore;
use kv_testbed::{Nats, NatsCluster};
use std::hint::black_box;
use std::time::Duration;

/// For the rows whose stores take long to fill or to list.
const FEWER_KEYS: u64 = 20_000;
/// Five rounds this long write the history several times over, and so pay for compaction.
const SPANS_COMPACTION: Duration = Duration::from_secs(2);
const HANDLES: usize = 4;
/// The longest pause of the peer's backoff.
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

type PeerWork = fn(Store, Data) -> Side;

pub(super) fn rows() -> Vec<Row> {
    let (get, put) = ("async-nats kv.get", "async-nats kv.put");
    let row = |id: &str, work: &str, peer, (count, bytes), works: (Work, PeerWork)| {
        Row::new(id, work, peer, async move || {
            let servers = [Nats::start()?, Nats::start()?];
            let data = Data::with_values_of(bytes, count);
            let sides = sides(servers.each_ref().map(Nats::url), 1, data, works).await?;
            Ok(sides.keeping(servers))
        })
    };
    let (usual, fewer) = ((KEYS, VALUE_BYTES), (FEWER_KEYS, VALUE_BYTES));
    let (fresh, old) = (
        "fresh get, three replicas",
        "async-nats kv.get, which can be old",
    );
    let (hot, retries) = (
        "increment one key, from four handles",
        "entry + update, with backoff",
    );
    let (listing, watch) = (
        "100 of 100k keys, with values",
        "a filtered watch of last values",
    );
    let mid_token = "100 of 20k keys, by a prefix without its dot";
    let mut rows = vec![
        row("nats-get-c64", "get, one replica", get, usual, gets::<64>()).target(0.9, 1.5),
        Row::new("nats-get-replicated-c64", fresh, old, replicated_gets).target(0.4, 1.0),
        (row("nats-put-c64", "put", put, usual, puts::<64>()).target(0.85, 1.3))
            .round(SPANS_COMPACTION)
            .rounds(5),
        (Row::new("nats-incr-hot-c64", hot, retries, increments).target(2.0, 10.0))
            .round(Duration::from_secs(1))
            .rounds(5),
        row("nats-list", listing, watch, usual, (workloads::list, list)).target(1.5, 20.0),
        row("nats-get-c1", "get, one replica", get, fewer, gets::<1>()),
        row("nats-put-c1", "put", put, fewer, puts::<1>()),
        row(
            "nats-list-mid-token",
            mid_token,
            watch,
            fewer,
            (list_mid_token, list),
        )
        .rounds(5),
    ];
    for (id, work, peer, works) in [
        ("nats-get-c64", "get, 20k keys", get, gets::<64>()),
        ("nats-put-c64", "put, 20k keys", put, puts::<64>()),
    ] {
        rows.extend(at_other_sizes(id, work, |id, work, bytes| {
            row(&id, &work, peer, (FEWER_KEYS, bytes), works)
        }));
    }
    rows
}

/// Both sides, on buckets that hold the data.
async fn sides(
    [our_url, peer_url]: [String; 2],
    replicas: usize,
    data: Data,
    (ours, peer): (Work, PeerWork),
) -> Result<Sides> {
    let run = data.fill(&kv_connect::open(our_url).await?).await?;
    let peer = on_stock(&peer_url, replicas, &data, peer).await?;
    Ok(Sides::new(ours(run, data), peer))
}

/// The driver's side, on a bucket that holds the data.
async fn on_stock(url: &str, replicas: usize, data: &Data, work: PeerWork) -> Result<Side> {
    let (stock, joined) = (open_stock(url, replicas).await?, data.for_peer());
    in_bulk(joined.entries(), async |(key, value)| {
        put(&stock, key, value).await
    })
    .await?;
    Ok(work(stock, joined))
}

/// The driver's gets among this many keys, which show what growth costs the server alone.
pub(super) async fn driver_gets(count: u64) -> Result<Side> {
    let server = Nats::start()?;
    let side = on_stock(&server.url(), 1, &Data::new(count), gets::<64>().1).await?;
    Ok(side.keeping(server))
}

/// A bucket that keeps no history, as by default.
async fn open_stock(url: &str, num_replicas: usize) -> Result<Store> {
    let servers = Vec::from_iter(url.trim_start_matches("nats://").split(','));
    let jetstream = async_nats::jetstream::new(async_nats::connect(servers).await?);
    // What `create_key_value` makes, but that call fails on NATS 2.9.
    let config = Config {
        name: "KV_kv".into(),
        subjects: vec!["$KV.kv.>".into()],
        max_messages_per_subject: 1,
        discard: DiscardPolicy::New,
        allow_direct: true,
        allow_rollup: true,
        deny_delete: true,
        num_replicas,
        ..Config::default()
    };
    jetstream.create_stream(config).await?;
    Ok(jetstream.get_key_value("kv").await?)
}

fn gets<const TASKS: u64>() -> (Work, PeerWork) {
    (workloads::get::<TASKS>, |stock, data| {
        operations!(TASKS, async move |number| {
            expect_found(&stock.get(data.key(number)).await?)
        })
    })
}

async fn replicated_gets() -> Result<Sides> {
    let clusters = [NatsCluster::start()?, NatsCluster::start()?];
    let urls = clusters.each_ref().map(NatsCluster::url);
    let sides = sides(urls, 3, Data::new(KEYS), gets::<64>()).await?;
    // Or the peer would be told that its last keys are missing.
    clusters[1].wait_until_current("KV_kv")?;
    Ok(sides.keeping(clusters))
}

async fn put(stock: &Store, key: &str, value: &[u8]) -> Result<()> {
    black_box(stock.put(key, Bytes::copy_from_slice(value)).await?);
    Ok(())
}

fn puts<const TASKS: u64>() -> (Work, PeerWork) {
    (workloads::put::<TASKS>, |stock, data| {
        operations!(TASKS, async move |number| {
            put(&stock, data.key(number), data.value(number)).await
        })
    })
}

async fn increments() -> Result<Sides> {
    let servers = [Nats::start()?, Nats::start()?];
    let (mut runs, mut stocks, key) = (Vec::new(), Vec::new(), joined("counter"));
    for _ in 0..HANDLES {
        runs.push(run_in(&kv_connect::open(servers[0].url()).await?)?);
        stocks.push(open_stock(&servers[1].url(), 1).await?);
    }
    let peer = operations!(64, async move |number| {
        increment(&stocks[number as usize % HANDLES], &key).await
    });
    Ok(Sides::new(workloads::increment(runs), peer).keeping(servers))
}

async fn increment(stock: &Store, key: &str) -> Result<()> {
    let mut pause = Duration::from_millis(2);
    loop {
        let (count, revision): (i64, _) = match stock.entry(key).await? {
            Some(entry) => (str::from_utf8(&entry.value)?.parse()?, entry.revision),
            None => (0, 0),
        };
        let next = (count + 1).to_string().into();
        match stock.update(key, next, revision).await {
            Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => {}
            updated => return Ok(updated.map(drop)?),
        }
        tokio::time::sleep(pause.mul_f64(fastrand::f64())).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn list_mid_token(run: ScopedStore, data: Data) -> Side {
    operations!(1, async move |number| {
        let listing = run.list(prefix(number * 100 % data.count()).trim_end_matches('.'));
        expect_hundred(listing.to_vec().await?.len())
    })
}

fn list(stock: Store, data: Data) -> Side {
    operations!(1, async move |number| {
        let subjects = joined(&prefix(number * 100 % data.count())) + ">";
        let (mut watch, mut found) = (stock.watch_with_history(subjects).await?, Vec::new());
        while found
            .last()
            .is_none_or(|it: &async_nats::jetstream::kv::Entry| it.delta > 0)
        {
            found.push(watch.try_next().await?.context("the watch ended")?);
        }
        found.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        expect_hundred(found.len())
    })
}
