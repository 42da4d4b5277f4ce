//! kv-redis beside the bare driver. Each side has a server of its own.

use super::at_other_sizes;
use super::workloads::{self, KEYS, Work, expect_found, expect_hundred, transaction_keys};
use crate::data::{Data, VALUE_BYTES, in_bulk, joined, key, prefix};
use crate::deployment::{BackendKind, Disk};
use crate::harness::{Row, Side, Sides, Unit, operations};
use anyhow::{Context, Result, ensure};
use kv_core::{HistoryLimits, Options, ScopedStore};
use kv_testbed::Redis;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, Script};
use std::hint::black_box;
use std::sync::Mutex;
use std::time::Duration;

pub(super) const TRANSACTION: &str = "check one key, write two";
/// Long enough to even out the disk's moods.
pub(super) const SPANS_SYNCS: Duration = Duration::from_millis(400);

pub(super) fn rows() -> Vec<Row> {
    let (get, set) = ("bare GET, multiplexed", "bare SET, multiplexed");
    let gets_c64 = |id, work, bytes| Row::new(id, work, get, async move || gets::<64>(bytes).await);
    let puts_c64 = |id, work, bytes| {
        Row::new(id, work, set, async move || {
            puts::<64>(Disk::Unsynced, bytes).await
        })
    };
    let lone_puts = |disk| async move || puts::<1>(disk, VALUE_BYTES).await;
    let synced_puts = async || puts::<64>(Disk::Synced, VALUE_BYTES).await;
    let (get_id, put_id) = ("redis-get-c64", "redis-put-c64");
    let (script, watch) = (
        "one Lua script per put, same guarantees",
        "WATCH and MULTI, a connection each",
    );
    let (listing, memory) = (
        "last 100 of 100k keys, with values",
        "server memory per key, without history",
    );
    let mut rows = vec![
        gets_c64(get_id.to_owned(), "get".to_owned(), VALUE_BYTES).target(0.9, 1.5),
        Row::new("redis-put-c1", "put", set, lone_puts(Disk::Unsynced)).target(0.5, 0.85),
        puts_c64(put_id.to_owned(), "put".to_owned(), VALUE_BYTES).target(0.45, 0.8),
        (Row::new("redis-put-synced-c64", "put, synced", set, synced_puts).round(SPANS_SYNCS))
            .target(0.7, 1.2),
        Row::new("redis-txn-c64", TRANSACTION, watch, transactions).target(2.0, 6.0),
        Row::new("redis-list", listing, "SCAN MATCH + MGET", lists).target(100.0, 300.0),
        Row::new("redis-get-c1", "get", get, async || {
            gets::<1>(VALUE_BYTES).await
        }),
        Row::new(
            "redis-put-synced-c1",
            "put, synced",
            set,
            lone_puts(Disk::Synced),
        ),
        Row::new("redis-put-script-c1", "put", script, scripted_puts::<1>),
        Row::new("redis-put-script-c64", "put", script, scripted_puts::<64>),
        (Row::new("redis-bytes", memory, set, bytes).unit(Unit::Bytes)).rounds(1),
    ];
    rows.extend(at_other_sizes(get_id, "get", gets_c64));
    rows.extend(at_other_sizes(put_id, "put", puts_c64));
    rows
}

/// Our side and a peer, each on a server that holds the data.
async fn sides(
    (disk, bytes): (Disk, usize),
    ours: Work,
    peer: impl AsyncFnOnce(&Redis, MultiplexedConnection, Data) -> Result<Side>,
) -> Result<Sides> {
    let (server, data) = (disk.redis()?, Data::with_values_of(bytes, KEYS));
    let (connection, joined) = (connect(&server).await?, data.for_peer());
    fill(&connection, &joined).await?;
    let peer = peer(&server, connection, joined).await?;
    let ours = workloads::on_new_store(BackendKind::Redis, disk, data, ours).await?;
    Ok(Sides::new(ours, peer).keeping(server))
}

const USUAL: (Disk, usize) = (Disk::Unsynced, VALUE_BYTES);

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

async fn set(connection: &MultiplexedConnection, key: &str, value: &[u8]) -> Result<()> {
    let set = redis::Cmd::set(key, value);
    Ok(set.exec_async(&mut connection.clone()).await?)
}

async fn fill(connection: &MultiplexedConnection, data: &Data) -> Result<()> {
    in_bulk(data.entries(), async |(key, value)| {
        set(connection, key, value).await
    })
    .await
}

async fn gets<const TASKS: u64>(bytes: usize) -> Result<Sides> {
    let peer = async |_: &Redis, connection: MultiplexedConnection, data: Data| {
        Ok(operations!(TASKS, async move |number| {
            let get = redis::Cmd::get(data.key(number));
            expect_found::<Vec<u8>>(&get.query_async(&mut connection.clone()).await?)
        }))
    };
    sides((Disk::Unsynced, bytes), workloads::get::<TASKS>, peer).await
}

async fn puts<const TASKS: u64>(disk: Disk, bytes: usize) -> Result<Sides> {
    let peer = async |_: &Redis, connection, data: Data| {
        Ok(operations!(TASKS, async move |number| {
            set(&connection, data.key(number), data.value(number)).await
        }))
    };
    sides((disk, bytes), workloads::put::<TASKS>, peer).await
}

/// Two round trips: `WATCH` with the read, and then the block.
async fn transactions() -> Result<Sides> {
    sides(USUAL, workloads::transaction, async |server, _, data| {
        let idle = futures::future::try_join_all((0..64).map(|_| connect(server))).await?;
        let idle = Mutex::new(idle);
        Ok(operations!(64, async move |number| {
            let taken = idle.lock().ok().and_then(|mut idle| idle.pop());
            let mut connection = taken.context("no connection is idle")?;
            let (checked, written) = transaction_keys(&data, number);
            let mut check = redis::pipe();
            check.cmd("WATCH").arg(&checked).ignore().exists(&checked);
            let (exists,): (bool,) = check.query_async(&mut connection).await?;
            let mut block = redis::pipe();
            block
                .atomic()
                .mset(&written.map(|it| (it, data.value(number))));
            let done: Option<()> = block.query_async(&mut connection).await?;
            ensure!(!exists && done.is_some(), "a transaction was rejected");
            idle.lock()
                .iter_mut()
                .for_each(|it| it.push(connection.clone()));
            Ok(())
        }))
    })
    .await
}

async fn scripted_puts<const TASKS: u64>() -> Result<Sides> {
    async fn put(to: &MultiplexedConnection, script: &Script, entry: (&str, &[u8])) -> Result<()> {
        let mut call = redis::cmd("EVALSHA");
        call.arg(script.get_hash()).arg(4);
        call.arg(&["{kv}:data", "{kv}:index", "{kv}:expiry", "{kv}:log"]);
        black_box(call.arg(entry).query_async::<u64>(&mut to.clone()).await?);
        Ok(())
    }
    sides(
        USUAL,
        workloads::put::<TASKS>,
        async |_, connection, data| {
            let script = Script::new(include_str!("redis_put.lua"));
            script.load_async(&mut connection.clone()).await?;
            in_bulk(data.entries(), async |it| {
                put(&connection, &script, it).await
            })
            .await?;
            Ok(operations!(TASKS, async move |number| {
                put(&connection, &script, (data.key(number), data.value(number))).await
            }))
        },
    )
    .await
}

async fn lists() -> Result<Sides> {
    let ours = |run: ScopedStore, _| {
        let before = key(KEYS - 101);
        operations!(1, async move |_| {
            expect_hundred(run.list("").after(&before).limit(100).to_vec().await?.len())
        })
    };
    sides(USUAL, ours, async |_, connection, _| {
        let pattern = joined(&prefix(KEYS - 1)) + "*";
        Ok(operations!(1, async move |_| {
            let mut connection = connection.clone();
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
            expect_hundred(values.len())
        }))
    })
    .await
}

async fn bytes() -> Result<Sides> {
    let ours = growth_per_key(async |server, data| {
        let options = Options::new().history(HistoryLimits::new(1, 1));
        let store = kv_connect::Builder::new(Disk::Unsynced.redis_url(server)).options(options);
        data.fill(&store.open().await?).await.map(drop)
    });
    let peer =
        async |server: &Redis, data: &Data| fill(&connect(server).await?, &data.for_peer()).await;
    Ok(Sides::new(ours, growth_per_key(peer)))
}

fn growth_per_key(store: impl AsyncFn(&Redis, &Data) -> Result<()> + 'static) -> Side {
    Side::figure(async move || {
        let server = Disk::Unsynced.redis()?;
        let used = || -> Result<f64> {
            // A client's buffers are not part of the data.
            server.command(&["CLIENT", "KILL", "TYPE", "normal"])?;
            let memory = server.command(&["INFO", "memory"])?;
            Ok(memory.field("used_memory").context("no figure")?.parse()?)
        };
        let empty = used()?;
        store(&server, &Data::new(KEYS)).await?;
        Ok((used()? - empty) / KEYS as f64)
    })
}
