//! The contract, on one server and on a Cluster.

use kv_conformance::Fixture;
use kv_redis::Builder;
use kv_testbed::{Redis, RedisBuilder, RedisCluster};
use std::process::ExitCode;
use std::sync::LazyLock;

const PASSWORD: &str = "correct-horse-battery";

/// A user who may run no `CONFIG SET` or `KEYS`, and touch no key but the store's.
fn restricted() -> RedisBuilder {
    Redis::builder().acl_user(
        "worker",
        PASSWORD,
        "~kv:{* +@all -@dangerous -@admin +info +config|get +cluster|slots +cluster|nodes",
    )
}

static SERVER: LazyLock<Redis> = LazyLock::new(|| restricted().start().expect("a server"));
static CLUSTER: LazyLock<RedisCluster> =
    LazyLock::new(|| restricted().start_cluster().expect("a Cluster"));

fn main() -> ExitCode {
    let single = Fixture::new("redis", |options| {
        Builder::new(SERVER.url()).options(options).open()
    });
    let cluster = Fixture::new("redis-cluster", |options| {
        let builder = Builder::new(CLUSTER.url()).shards(3);
        builder.options(options).open()
    });
    kv_conformance::run([single.secret(PASSWORD), cluster.secret(PASSWORD)])
}
