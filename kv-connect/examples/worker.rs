//! A complete worker. Start several on one store, and kill them or its server at will.
//!
//! ```sh
//! export KV_STORE=sqlite:work.db
//! cargo run -p kv-connect --example worker &
//! kv put job.1 https://example.com/catalogue   # one worker fetches its pages
//! kv put config.pages 500                      # takes effect at once
//! ```

use anyhow::{Context, Result, ensure};
use kv_core::{Scope, Store};
use kv_events::Mirror;
use kv_lock::{Election, Fenced, Lock, Token};
use std::env;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

/// How long a dead worker keeps its job and its office.
const LEASE: Duration = Duration::from_secs(3);
/// How long the state of a run that nobody resumes is kept.
const RUN_TTL: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_secs(1);

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let store = kv_connect::open(&env::var("KV_STORE").context("set KV_STORE")?).await?;
    let config = Mirror::prefix(&store.cluster(), "config.").await?;
    let jobs = Mirror::prefix(&store.cluster(), "job.").await?;
    let address = env::var("HEALTH_ADDRESS").unwrap_or_else(|_| "127.0.0.1:0".into());
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?.to_string();
    println!("health on http://{address}");

    let office = Lock::new(&store, "leader")?.ttl(LEASE)?;
    let election = Election::new(office.longest_ttl(LEASE)?)?;
    let report = Fenced::new(&store.cluster(), "backlog")?;
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let outcome = tokio::select! {
        led = election.lead_until(address, stop, |term| lead(&report, &jobs, term)) => led.map(drop),
        () = work(&store, jobs.clone(), &config) => Ok(()),
        () = serve_health(listener, &store, &config) => Ok(()),
    };
    // The job in hand was dropped. This waits for its claim's release, so another resumes it now.
    store.close().await;
    Ok(outcome?)
}

/// The one leader publishes the backlog. Its term keeps a former leader from overwriting that.
async fn lead(report: &Fenced, jobs: &Mirror, term: Token) {
    println!("leading in term {term}");
    loop {
        if let Err(error) = report.write(term, jobs.view().len().to_string()).await {
            eprintln!("the backlog was not published: {error}");
        }
        sleep(TICK).await;
    }
}

async fn work(store: &Store, mut jobs: Mirror, config: &Mirror) {
    loop {
        for (job, _) in jobs.view().iter() {
            if let Err(error) = claim(store, job, config).await {
                eprintln!("{job} will be tried again: {error:#}");
            }
        }
        // A dead worker's job comes free without any change to the jobs.
        let _ = timeout(TICK, jobs.changed()).await;
    }
}

async fn claim(store: &Store, job: &str, config: &Mirror) -> Result<()> {
    let lock = Lock::in_namespace(store, "jobs", job)?.ttl(LEASE)?;
    if let Some(claim) = lock.longest_ttl(LEASE)?.try_acquire().await? {
        claim.while_held(run(store, job, config)).await??;
        claim.release().await?;
    }
    Ok(())
}

/// Goes on from wherever the last worker got to. After a crash, one page may be fetched twice.
async fn run(store: &Store, job: &str, config: &Mirror) -> Result<()> {
    let cluster = store.cluster();
    let Some(order) = cluster.get(job).await? else {
        return Ok(()); // Another worker has just finished it.
    };
    let state = store.scope(Scope::execution(order.revision().to_string())?);
    let state = state.with_default_ttl(RUN_TTL)?;
    let mut page: u64 = state.get_json("page").await?.unwrap_or(0);
    println!("{job} starts at page {page}");
    while page < config.view().get_json("config.pages")?.unwrap_or(100) {
        sleep(Duration::from_millis(50)).await; // The real work goes here.
        page += 1;
        state.put_json("page", &page).await?;
    }
    cluster.put_json(&format!("done.{job}"), &page).await?;
    let finished = cluster.delete(job).if_revision(order.revision()).await?;
    state.clear("").await?;
    ensure!(finished.is_applied(), "it was changed while it ran");
    Ok(())
}

/// Answers every request with 200 while the store answers and the configuration is current.
async fn serve_health(listener: TcpListener, store: &Store, config: &Mirror) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            sleep(TICK).await;
            continue;
        };
        let _ = timeout(TICK, client.read(&mut [0; 4096])).await;
        let is_healthy = store.with_timeout(TICK).ping().await.is_ok() && !config.is_stale();
        let status = if is_healthy { "200 OK" } else { "503 Down" };
        let reply = format!("HTTP/1.0 {status}\r\n\r\n");
        let _ = client.write_all(reply.as_bytes()).await;
    }
}
