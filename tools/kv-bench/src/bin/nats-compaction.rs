//! Measures how large a NATS bucket gets under the loads that leave the most behind.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use kv_bench::data::{VALUE, in_bulk};
use kv_core::{Options, Scope, Store};
use kv_lock::Lock;
use kv_testbed::Nats;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// The bucket counts as settled once it has not changed for this long, which is more than a copy
/// takes to be flushed by default.
const QUIET: Duration = Duration::from_secs(180);
const HOUR: Duration = Duration::from_secs(3600);

/// Runs a load on a new server, with the default history, and prints the bucket's size
#[derive(Debug, Parser)]
struct Arguments {
    load: Load,
    /// How many increments, renewals or scopes
    #[arg(default_value_t = 1_000_000)]
    count: u64,
    /// What the store is told of the server's sync_interval
    #[arg(long, default_value = "2m")]
    sync_interval: String,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Load {
    /// Increments of one key
    Counter,
    /// Renewals of 100 locks
    Renewals,
    /// Execution scopes of three keys, which expire after a second and are never read
    Scopes,
    /// Increments of one key, from handles that each make 1,000 and end before any background work
    BriefHandles,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Size {
    messages: u64,
    bytes: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments {
        load,
        count,
        sync_interval,
    } = Arguments::parse();
    let server = Nats::start()?;
    let url = format!("{}?sync_interval={sync_interval}", server.url());
    let store = open(&url).await?;
    // An old live entry is the hard case: the start of the stream cannot simply be cut off.
    for scope in [Scope::cluster(), Scope::workflow("old")?] {
        store.scope(scope).put("anchor", VALUE).await?;
    }
    let store = (!matches!(load, Load::BriefHandles)).then_some(store);

    let (started, mut peak) = (Instant::now(), Size::default());
    let client = async_nats::connect(server.url()).await?;
    let mut sample = async || {
        sleep(Duration::from_millis(250)).await;
        let size = size(&client).await?;
        peak.messages = peak.messages.max(size.messages);
        peak.bytes = peak.bytes.max(size.bytes);
        anyhow::Ok(size)
    };
    let mut sampling = async || loop {
        sample().await?;
    };
    tokio::select! {
        done = run(load, count, &url, store.as_ref()) => done?,
        failed = sampling() => return failed,
    }
    let busy = started.elapsed();
    let (mut last, mut changed) = (sample().await?, Instant::now());
    while store.is_some() && changed.elapsed() < QUIET {
        let size = sample().await?;
        if size != last {
            (last, changed) = (size, Instant::now());
        }
    }
    let (version, settled) = (server.version(), changed - started);
    println!("NATS {version}, {load:?} x {count}: written in {busy:.0?}, settled by {settled:.0?}");
    for (name, Size { messages, bytes }) in [("peak", peak), ("settled", last)] {
        println!("{name}: {messages} messages, {:.1} MB", bytes as f64 / 1e6);
    }
    Ok(())
}

/// A long timeout, since hundreds of writes queue on one key.
async fn open(url: &str) -> Result<Store> {
    let builder = kv_connect::Builder::new(url).options(Options::new().timeout(QUIET));
    Ok(builder.open().await?)
}

async fn run(load: Load, count: u64, url: &str, store: Option<&Store>) -> Result<()> {
    let increment = async |store: &Store, count| {
        let scoped = store.cluster();
        in_bulk(0..count, async |_| {
            Ok(scoped.increment("hot").await.map(drop)?)
        })
        .await
    };
    let Some(store) = store else {
        for _ in 0..count / 1000 {
            increment(&open(url).await?, 1000).await?;
        }
        return Ok(());
    };
    match load {
        Load::Counter | Load::BriefHandles => increment(store, count).await,
        Load::Renewals => {
            in_bulk(0..100, async |number| {
                let lock = Lock::new(store, &format!("lock-{number}"))?.ttl(HOUR)?;
                let lease = lock.acquire().await?.detach().await;
                for _ in 0..count / 100 {
                    let renewal = lease.renew(store).await?;
                    anyhow::ensure!(renewal == kv_lock::Renewal::Renewed, "a lock was lost");
                }
                Ok(())
            })
            .await
        }
        Load::Scopes => {
            in_bulk(0..count, async |id| {
                let run = store.scope(Scope::execution(id.to_string())?);
                for key in ["input", "cursor", "result"] {
                    run.put(key, VALUE).ttl(Duration::from_secs(1)).await?;
                }
                Ok(())
            })
            .await
        }
    }
}

/// Asked beside the store, so that measuring compacts nothing.
async fn size(client: &async_nats::Client) -> Result<Size> {
    let mut size = Size::default();
    for stream in ["KV_kv", "KVS_kv"] {
        let request = async_nats::Request::new().timeout(Some(QUIET));
        let reply = client.send_request(format!("$JS.API.STREAM.INFO.{stream}"), request);
        let info: serde_json::Value = serde_json::from_slice(&reply.await?.payload)?;
        let number = |name| anyhow::Ok(serde_json::from_value::<u64>(info["state"][name].clone())?);
        size.messages += number("messages")?;
        size.bytes += number("bytes")?;
    }
    Ok(size)
}
