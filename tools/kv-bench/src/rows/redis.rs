//! kv-redis beside the bare driver. Each side has a server of its own.

use super::workloads::{self, value};
use crate::data::{Keys, VALUE, key};
use crate::deployment::{open_unsynced, unsynced_redis, unsynced_url};
use crate::harness::{Row, Side, Sides, Unit};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kv_core::{HistoryLimits, Options, ScopedStore};
use kv_testbed::Redis;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Script};
use std::hint::black_box;

const KEYS: u64 = 100_000;

pub(super) fn rows() -> Vec<Row> {
    let (get, set) = ("bare GET, multiplexed", "bare SET, multiplexed");
    let script = "one Lua script per put, same guarantees";
    let listing = "100 of 100k keys, with values";
    vec![
        Row::new("redis-get-c64", "get, no TTL", get, gets::<64>).target(0.85, 1.3),
        Row::new("redis-put-c1", "put", set, puts::<1>).target(0.6, 0.85),
        Row::new("redis-put-c64", "put", set, puts::<64>).target(0.33, 0.6),
        Row::new("redis-put-script-c64", "put", script, scripted_puts).target(1.3, 2.5),
        Row::new("redis-list", listing, "SCAN MATCH + MGET", lists).target(50.0, 200.0),
        Row::new("redis-get-c1", "get, no TTL", get, gets::<1>),
        Row::new(
            "redis-bytes",
            "server memory per key, without history",
            set,
            bytes,
        )
        .unit(Unit::Bytes)
        .rounds(1),
    ]
}

/// Our side, on a store that holds the keys, and a peer on an empty server.
async fn sides(
    ours: fn(ScopedStore, Keys) -> Side,
    peer: impl AsyncFnOnce(MultiplexedConnection, Keys) -> Result<Side>,
) -> Result<Sides> {
    let (servers, keys) = ([unsynced_redis()?, unsynced_redis()?], Keys::new(KEYS));
    let scoped = open_unsynced(&servers[0]).await?.cluster();
    keys.fill(&scoped).await?;
    let peer = peer(connect(&servers[1]).await?, keys.clone()).await?;
    Ok(Sides::new(ours(scoped, keys), peer).keeping(servers))
}

/// The driver at its quickest: no delay on the socket, no timer, and room for every task's request.
async fn connect(server: &Redis) -> Result<MultiplexedConnection> {
    let info = server.url().into_connection_info()?;
    let client = Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))?;
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024);
    let connecting = client.get_multiplexed_async_connection_with_config(&config);
    Ok(connecting.await?)
}

async fn fill(connection: &mut MultiplexedConnection, keys: &Keys) -> Result<()> {
    let mut sets = redis::pipe();
    for key in keys.sorted() {
        sets.set(key, VALUE);
    }
    Ok(sets.exec_async(connection).await?)
}

async fn gets<const TASKS: u64>() -> Result<Sides> {
    sides(workloads::get::<TASKS>, async |mut connection, keys| {
        fill(&mut connection, &keys).await?;
        Ok(Side::operations(TASKS, async move |number| {
            let get = redis::Cmd::get(keys.pick(number));
            let found: Option<Vec<u8>> = get.query_async(&mut connection.clone()).await?;
            black_box(found).context("a key is missing")?;
            Ok(())
        }))
    })
    .await
}

async fn puts<const TASKS: u64>() -> Result<Sides> {
    sides(workloads::put::<TASKS>, async |mut connection, keys| {
        fill(&mut connection, &keys).await?;
        Ok(Side::operations(TASKS, async move |number| {
            let set = redis::Cmd::set(keys.pick(number), &value(number));
            Ok(set.exec_async(&mut connection.clone()).await?)
        }))
    })
    .await
}

async fn scripted_puts() -> Result<Sides> {
    sides(workloads::put::<64>, async |connection, keys| {
        let script = Script::new(include_str!("redis_put.lua"));
        script.load_async(&mut connection.clone()).await?;
        let put = async move |key: &str, value: &[u8]| -> Result<()> {
            let mut call = redis::cmd("EVALSHA");
            call.arg(script.get_hash()).arg(4);
            call.arg(&["{kv}:data", "{kv}:index", "{kv}:expiry", "{kv}:log"]);
            call.arg(key).arg(value);
            black_box(call.query_async::<u64>(&mut connection.clone()).await?);
            Ok(())
        };
        for some in keys.sorted().collect::<Vec<_>>().chunks(256) {
            try_join_all(some.iter().map(|key| put(key, VALUE))).await?;
        }
        Ok(Side::operations(64, async move |number| {
            put(keys.pick(number), &value(number)).await
        }))
    })
    .await
}

async fn lists() -> Result<Sides> {
    sides(workloads::list, async |mut connection, keys| {
        fill(&mut connection, &keys).await?;
        Ok(Side::operations(1, async move |number| {
            let (mut connection, first) = (connection.clone(), key(number * 100 % KEYS));
            let pattern = format!("{}*", &first[..first.len() - 2]);
            let (mut cursor, mut found) = (0, Vec::<String>::new());
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg(cursor).arg("MATCH").arg(&pattern);
                scan.arg("COUNT").arg(1000);
                let (next, page): (u64, Vec<_>) = scan.query_async(&mut connection).await?;
                found.extend(page);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
            found.sort_unstable();
            found.dedup();
            let mget = redis::Cmd::mget(found);
            let values: Vec<Vec<u8>> = mget.query_async(&mut connection).await?;
            ensure!(values.len() == 100, "{} keys were listed", values.len());
            Ok(())
        }))
    })
    .await
}

async fn bytes() -> Result<Sides> {
    let ours = growth_per_key(async |server, keys| {
        let options = Options::new().history(HistoryLimits::new(1, 1));
        let store = kv_connect::Builder::new(unsynced_url(server)).options(options);
        keys.fill(&store.open().await?.cluster()).await
    });
    let peer = growth_per_key(async |server, keys| fill(&mut connect(server).await?, keys).await);
    Ok(Sides::new(ours, peer))
}

fn growth_per_key(store: impl AsyncFn(&Redis, &Keys) -> Result<()> + 'static) -> Side {
    Side::figure(async move || {
        let server = unsynced_redis()?;
        let used = || -> Result<f64> {
            // A client's buffers are not part of the data.
            server.command(&["CLIENT", "KILL", "TYPE", "normal"])?;
            let memory = server.command(&["INFO", "memory"])?;
            Ok(memory.field("used_memory").context("no figure")?.parse()?)
        };
        let empty = used()?;
        store(&server, &Keys::new(KEYS)).await?;
        Ok((used()? - empty) / KEYS as f64)
    })
}
