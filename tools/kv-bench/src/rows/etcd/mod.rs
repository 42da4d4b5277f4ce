//! Redis and `kv serve` beside one etcd node. All have their defaults, which sync every write.

mod served;

use super::lock::{CYCLE, HAND_OVER, cycle};
use super::redis::TRANSACTION;
use super::sqlite::SPANS_CHECKPOINTS;
use super::turns::{CONTENDERS, Contender, Manner, NAME, Turns};
use super::workloads::{self, KEYS, Work, expect_found, on_new_store, transaction_keys};
use crate::data::{Data, in_bulk};
use crate::deployment::{BackendKind, Deployment, Disk};
use crate::harness::{Row, Side, Sides, Unit, operations};
use anyhow::{Result, ensure};
use etcd_client::{Client, Compare, CompareOp, LockOptions, Txn, TxnOp};
use kv_lock::Lock;
use kv_testbed::Etcd;
use served::Served;

pub(super) fn rows() -> Vec<Row> {
    let row = |id, work: &str, host: Host, works| {
        let row = Row::new(id, work, "etcd", async move || sides(host, works).await);
        row.rounds(5).round(SPANS_CHECKPOINTS)
    };
    let on_redis = |work| format!("{work}, on Redis, synced");
    let put_works = (workloads::put::<64> as Work, puts as PeerWork);
    let put = row("etcd-put-c64", &on_redis("put"), Host::Redis, put_works);
    let served_put = "put through kv serve on SQLite, synced";
    let served_put = row("http-put-c64", served_put, Host::Served, put_works).with_peer_of(&put);
    let (get, get_works) = (
        "get through kv serve on SQLite",
        (workloads::get::<64> as Work, gets as PeerWork),
    );
    let (transaction, service) = (on_redis(TRANSACTION), "etcd's lock service");
    vec![
        put.target(3.3, 8.0),
        served_put.target(1.5, 4.0),
        row("http-get-c64", get, Host::Served, get_works).target(2.0, 5.0),
        row(
            "etcd-txn-c64",
            &transaction,
            Host::Redis,
            (workloads::transaction, transactions),
        )
        .target(3.0, 8.0),
        Row::new("etcd-lock-cycle", on_redis(CYCLE), service, cycles).target(1.2, 2.0),
        (Row::new(
            "etcd-lock-handoff",
            on_redis(HAND_OVER),
            service,
            hand_overs,
        )
        .target(1.6, 3.0))
        .unit(Unit::Seconds)
        .rounds(5),
    ]
}

/// Where our side's store is.
#[derive(Clone, Copy)]
enum Host {
    Redis,
    Served,
}

type PeerWork = fn(Client, Data) -> Side;

async fn start_etcd() -> Result<(Etcd, Client)> {
    let server = Etcd::start()?;
    let client = Client::connect([server.url()], None).await?;
    Ok((server, client))
}

async fn sides(host: Host, (ours, peer): (Work, PeerWork)) -> Result<Sides> {
    let (data, (server, client)) = (Data::new(KEYS), start_etcd().await?);
    let joined = data.for_peer();
    // In bulk, since etcd is slow to fill by single puts.
    let entries = Vec::from_iter(joined.entries());
    in_bulk(entries.chunks(100), async |some| {
        let puts = some
            .iter()
            .map(|&(key, value)| TxnOp::put(key, value, None));
        let transaction = Txn::new().and_then(Vec::from_iter(puts));
        Ok(client.kv_client().txn(transaction).await.map(drop)?)
    })
    .await?;
    let ours = match host {
        Host::Redis => on_new_store(BackendKind::Redis, Disk::Synced, data, ours).await?,
        Host::Served => {
            let (server, url) = Served::start()?;
            ours(data.fill(&kv_connect::open(url).await?).await?, data).keeping(server)
        }
    };
    Ok(Sides::new(ours, peer(client, joined.clone())).keeping(server))
}

fn gets(client: Client, data: Data) -> Side {
    operations!(64, async move |number| {
        let found = client.kv_client().get(data.key(number), None).await?;
        expect_found(&found.kvs().first())
    })
}

fn puts(client: Client, data: Data) -> Side {
    operations!(64, async move |number| {
        let (key, value) = (data.key(number), data.value(number));
        Ok(client.kv_client().put(key, value, None).await.map(drop)?)
    })
}

fn transactions(client: Client, data: Data) -> Side {
    operations!(64, async move |number| {
        let (checked, written) = transaction_keys(&data, number);
        let transaction = Txn::new()
            .when([Compare::version(checked, CompareOp::Equal, 0)])
            .and_then(written.map(|key| TxnOp::put(key, data.value(number), None)));
        let done = client.kv_client().txn(transaction).await?;
        ensure!(done.succeeded(), "a transaction was rejected");
        Ok(())
    })
}

/// A contender whose lease was granted beforehand.
#[derive(Clone)]
struct Leased(etcd_client::LockClient, i64);

impl Leased {
    async fn on(client: &Client) -> Result<Self> {
        let lease = client.lease_client().grant(3600, None).await?;
        Ok(Self(client.lock_client(), lease.id()))
    }
}

impl Contender for Leased {
    async fn with_lock(&self, work: impl Future<Output = ()> + Send) -> Result<()> {
        let (mut client, options) = (self.0.clone(), LockOptions::new().with_lease(self.1));
        let held = client.lock(NAME, Some(options)).await?;
        work.await;
        Ok(client.unlock(held.key()).await.map(drop)?)
    }
}

async fn cycles() -> Result<Sides> {
    let (server, client) = start_etcd().await?;
    let redis = Deployment::start(BackendKind::Redis, Disk::Synced)?;
    let lock = Leased::on(&client).await?;
    let peer = operations!(1, async move |_| lock.with_lock(async {}).await);
    Ok(Sides::new(cycle(redis.open().await?), peer).keeping((server, redis)))
}

async fn hand_overs() -> Result<Sides> {
    let (server, client) = start_etcd().await?;
    let redis = Deployment::start(BackendKind::Redis, Disk::Synced)?;
    let (store, mut ours, mut peers) = (redis.open().await?, Vec::new(), Vec::new());
    for _ in 0..CONTENDERS {
        ours.push(Lock::new(&store, NAME)?);
        peers.push(Leased::on(&client).await?);
    }
    let ours = Turns::side(ours, Manner::Polite, Turns::median_gap);
    let peer = Turns::side(peers, Manner::Polite, Turns::median_gap);
    Ok(Sides::new(ours, peer).keeping((server, redis)))
}
