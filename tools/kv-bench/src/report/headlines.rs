//! The README's table: default settings and the strongest peers first, whatever the figures are.

use super::number::{rounded, with_unit};
use crate::harness::Measurement;

const HEADLINES: [(&str, &str); 13] = [
    ("etcd-put-c64", "Redis: put, 64 tasks"),
    ("etcd-txn-c64", "Redis: transaction, 64 tasks"),
    ("etcd-lock-cycle", "Redis: take and release a lock"),
    (
        "etcd-lock-handoff",
        "Redis: hand a lock over, on one handle",
    ),
    ("http-get-c64", "`kv serve` on SQLite: get, 64 tasks"),
    ("http-put-c64", "`kv serve` on SQLite: put, 64 tasks"),
    ("redis-put-synced-c64", "Redis: put, 64 tasks"),
    (
        "nats-get-replicated-c64",
        "NATS, three replicas: get, 64 tasks",
    ),
    ("nats-put-c64", "NATS: put, 64 tasks"),
    ("sqlite-put-c1", "SQLite: a lone put"),
    ("sqlite-put-c64", "SQLite: put, 64 tasks"),
    ("memory-get-dashmap", "Memory: get"),
    ("memory-put-dashmap", "Memory: put"),
];

pub(super) fn headlines(measurements: &[Measurement]) -> String {
    let lines = HEADLINES.iter().filter_map(|(id, work)| {
        let measured = measurements.iter().find(|it| it.row.id == *id)?;
        let ours = with_unit(measured.ours.median(), measured.row.unit);
        let (peer, ratio) = (&measured.row.peer, rounded(measured.ratio()));
        Some(format!("| {work} | {ours} | {peer} | {ratio} |\n"))
    });
    "| Work | Ours | Peer | Ratio |\n|---|--:|---|--:|\n".to_owned() + &String::from_iter(lines)
}
