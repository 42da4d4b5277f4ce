//! The worker example as processes, through a kill of one of them and of the server.

use anyhow::{Context, Result};
use kv_core::{Item, ScopeKind, Store};
use kv_lock::{Election, Fenced, Lock};
use kv_testbed::{Nats, Redis};
use rustix::process::{Pid, Signal, kill_process};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(90);
/// Set for a copy of the calling test that is to be a worker instead.
const AS_WORKER: &str = "KV_TEST_AS_WORKER";
/// More pages than a test has time for.
const ENDLESS: &str = "1000000";

struct Worker {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
    address: String,
}

impl Worker {
    async fn start(url: &str) -> Result<Self> {
        let test = std::thread::current().name().context("no name")?.to_owned();
        let mut process = Command::new(std::env::current_exe()?)
            .args([&test, "--exact", "--nocapture"])
            .envs([(AS_WORKER, "1"), ("KV_STORE", url)])
            .env_remove("HEALTH_ADDRESS")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("no stdout")?).lines();
        let mut worker = Self {
            process,
            output,
            address: String::new(),
        };
        worker.address = worker.says("health on http://").await?;
        Ok(worker)
    }

    /// What follows `words` in the next line that has them.
    async fn says(&mut self, words: &str) -> Result<String> {
        loop {
            let line = timeout(PATIENCE, self.output.next_line()).await;
            let line = line.with_context(|| format!("the worker never said {words:?}"))??;
            if let Some((_, rest)) = line.context("the worker has ended")?.split_once(words) {
                return Ok(rest.to_owned());
            }
        }
    }

    async fn reports(&self, status: &str) -> Result<()> {
        eventually(status, async || {
            let (mut client, mut reply) = (TcpStream::connect(&self.address).await?, String::new());
            client.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
            client.read_to_string(&mut reply).await?;
            Ok(reply.contains(status))
        })
        .await
    }

    async fn leads(&self, store: &Store) -> Result<()> {
        let election = Election::new(Lock::new(store, "leader")?)?;
        eventually("the leader", async || {
            let leader = election.leader().await?;
            Ok(leader.is_some_and(|leader| *leader.payload() == self.address))
        })
        .await
    }
}

/// Asks until the answer is yes. An error is a no, since the server may be starting.
async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let mut last = None;
    let asking = async {
        while !last.insert(holds().await).as_ref().is_ok_and(|yes| *yes) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    let asked = timeout(PATIENCE, asking).await;
    asked.with_context(|| format!("gave up waiting for {what}: {last:?}"))
}

async fn runs(store: &Store) -> Result<Vec<Item>> {
    Ok(store.list(ScopeKind::Execution, "").to_vec().await?)
}

/// Waits until the one run has got further than `page`, and gives where it is.
async fn past(store: &Store, page: u64) -> Result<u64> {
    let mut now = 0;
    let further = async || {
        now = runs(store)
            .await?
            .first()
            .context("no run")?
            .value()
            .json()?;
        Ok(now > page)
    };
    eventually("progress", further).await?;
    Ok(now)
}

type Action<'a> = &'a dyn Fn() -> Result<()>;

#[tokio::main(flavor = "current_thread")]
async fn survive_kills(url: &str, server: Option<(Action<'_>, Action<'_>)>) -> Result<()> {
    let store = kv_connect::open(url).await?;
    let cluster = store.cluster();
    cluster.put("config.pages", ENDLESS).await?;
    let mut first = Worker::start(url).await?;
    cluster.put("job.a", "").await?;
    first.leads(&store).await?;
    let mut page = past(&store, 2).await?;

    let mut second = Worker::start(url).await?;
    second.reports("200").await?;
    first.process.kill().await?;
    let resumed: u64 = second.says("job.a starts at page ").await?.parse()?;
    assert!(resumed >= page, "went back from {page} to {resumed}");
    page = past(&store, resumed).await?;
    second.leads(&store).await?;

    if let Some((kill, restart)) = server {
        kill()?;
        second.reports("503").await?;
        restart()?;
        second.reports("200").await?;
        let kept = past(&store, 0).await?;
        assert!(kept >= page, "went back from {page} to {kept}");
        page = past(&store, kept).await?;
        second.leads(&store).await?;
    }

    cluster.put("config.pages", "1").await?;
    let backlog = Fenced::new(&cluster, "backlog")?;
    eventually("the job's end", async || {
        let is_gone = cluster.get("job.a").await?.is_none() && runs(&store).await?.is_empty();
        Ok(is_gone && backlog.read().await? == Some("0".into()))
    })
    .await?;
    assert!(cluster.get_json("done.job.a").await? >= Some(page));

    // The two keys have a mirror each, so the job may be done before the setting arrives.
    cluster.put("config.pages", ENDLESS).await?;
    eventually("an endless job", async || {
        let _ = cluster.put("job.b", "").if_absent().await?;
        let page = runs(&store).await?.pop().context("no run")?;
        Ok(page.value().json::<u64>()? > 1)
    })
    .await?;
    let id = second.process.id().and_then(|id| Pid::from_raw(id as i32));
    kill_process(id.context("the worker has ended")?, Signal::TERM)?;
    assert!(timeout(PATIENCE, second.process.wait()).await??.success());
    assert_eq!(kv_lock::list_all(&store).await?, []);
    let left = runs(&store).await?;
    assert!(matches!(&left[..], [run] if run.entry().expires_at().is_some()));
    Ok(())
}

fn unless_worker(test: impl FnOnce() -> Result<()>) -> Result<()> {
    match std::env::var_os(AS_WORKER) {
        Some(_) => crate::worker::main(),
        None => test(),
    }
}

#[test]
fn a_job_outlives_its_worker_on_sqlite() -> Result<()> {
    unless_worker(|| {
        let folder = tempfile::tempdir()?;
        let url = format!("sqlite:{}", folder.path().join("work.db").display());
        survive_kills(&url, None)
    })
}

#[test]
fn a_job_outlives_its_worker_and_its_server_on_redis() -> Result<()> {
    unless_worker(|| {
        let redis = Redis::builder().durable().start()?;
        let (kill, restart) = (|| redis.kill(), || redis.restart());
        survive_kills(&redis.url(), Some((&kill, &restart)))
    })
}

#[test]
fn a_job_outlives_its_worker_and_its_server_on_nats() -> Result<()> {
    unless_worker(|| {
        let nats = Nats::start()?;
        let (kill, restart) = (|| nats.kill(), || nats.restart());
        survive_kills(&nats.url(), Some((&kill, &restart)))
    })
}
