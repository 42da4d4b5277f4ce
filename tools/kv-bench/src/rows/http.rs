//! `kv serve` on SQLite beside etcd: two processes with their defaults, which sync every write.
//!
//! The server is the real program. Linking it in would switch on kv-core's metrics for every row.

use super::sqlite::SPANS_CHECKPOINTS;
use super::workloads::expect_found;
use crate::data::in_bulk;
use crate::harness::{Row, Side, Sides};
use anyhow::{Context, Result};
use kv_core::Scope;
use kv_testbed::Etcd;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use tempfile::TempDir;

const TASKS: u64 = 64;
const KEYS: u64 = 10_000;
const RUN: &str = "6f1c2a9e-8b3d-4c57-9e21-0d4b7a5f3c68";
const TOKEN: &str = "the-benchmarks-token";

pub(super) fn rows() -> Vec<Row> {
    let get = Row::new(
        "http-get-c64",
        "get through kv serve on SQLite",
        "etcd",
        async || sides(Work::Get).await,
    );
    let put = Row::new(
        "http-put-c64",
        "put through kv serve on SQLite, synced",
        "etcd",
        async || sides(Work::Put).await,
    );
    let rows = [get.target(2.0, 5.0), put.target(1.5, 4.0)];
    rows.map(|row| row.rounds(5).round(SPANS_CHECKPOINTS))
        .into()
}

#[derive(Clone, Copy)]
enum Work {
    Get,
    Put,
}

/// 24 bytes each, after `prefix`. Neighbours are far apart in the store.
fn keys(prefix: &str) -> Rc<[String]> {
    let key = |number| format!("{prefix}order.{:018}", number * 7919 % KEYS);
    (0..KEYS).map(key).collect()
}

/// 200 bytes of JSON.
fn value(number: u64) -> String {
    format!(
        r#"{{"attempt":"{number:020}","state":"running","note":"{:x<138}"}}"#,
        ""
    )
}

async fn sides(work: Work) -> Result<Sides> {
    Ok(Sides::new(ours(work).await?, etcd(work).await?))
}

async fn ours(work: Work) -> Result<Side> {
    let (server, url) = Served::start()?;
    let scoped = kv_connect::open(url).await?.scope(Scope::execution(RUN)?);
    let keys = keys("");
    let operation = async move |work, number| {
        let key = &keys[(number % KEYS) as usize];
        match work {
            Work::Get => expect_found(&scoped.get(key).await?),
            Work::Put => Ok(scoped.put(key, value(number)).await.map(drop)?),
        }
    };
    Ok(filled(work, operation).await?.keeping(server))
}

async fn etcd(work: Work) -> Result<Side> {
    let server = Etcd::start()?;
    let client = etcd_client::Client::connect([server.url()], None).await?;
    let keys = keys(&format!("execution:{RUN}/"));
    let operation = async move |work, number| {
        let (mut client, key) = (client.kv_client(), keys[(number % KEYS) as usize].as_str());
        match work {
            Work::Get => expect_found(&client.get(key, None).await?.kvs().first()),
            Work::Put => Ok(client.put(key, value(number), None).await.map(drop)?),
        }
    };
    Ok(filled(work, operation).await?.keeping(server))
}

async fn filled(
    work: Work,
    operation: impl AsyncFn(Work, u64) -> Result<()> + 'static,
) -> Result<Side> {
    in_bulk(0..KEYS, async |number| operation(Work::Put, number).await).await?;
    Ok(Side::operations(TASKS, async move |number| {
        operation(work, number).await
    }))
}

struct Served {
    process: Child,
    _home: TempDir,
}

impl Served {
    fn start() -> Result<(Self, String)> {
        let program = std::env::var_os("KV_PROGRAM");
        let program =
            program.context("set KV_PROGRAM to a built kv, as `cargo xtask bench` does")?;
        let home = TempDir::new()?;
        let process = (Command::new(program).args(["serve", "--listen", "127.0.0.1:0"]))
            .env_clear()
            .env("HOME", home.path())
            .env("KV_SERVE_TOKEN", TOKEN)
            .stderr(Stdio::piped())
            .spawn()?;
        let mut server = Self {
            process,
            _home: home,
        };
        let (log, mut line) = (server.process.stderr.as_mut(), String::new());
        BufReader::new(log.context("kv serve has no log")?).read_line(&mut line)?;
        let address = line.trim().strip_prefix("listening on http://");
        let address = address.with_context(|| format!("kv serve did not start: {line}"))?;
        Ok((server, format!("http://:{TOKEN}@{address}")))
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
