//! The contract, on one server and on three replicas.

use kv_conformance::Fixture;
use kv_testbed::{Binary, Nats, NatsCluster};
use std::fmt::Debug;
use std::process::ExitCode;
use std::sync::LazyLock;

const PASSWORD: &str = "correct-horse-battery";

static SERVER: LazyLock<Nats> = LazyLock::new(|| {
    let server = Nats::builder().user("worker", PASSWORD).start();
    server.expect("a NATS server")
});
static CLUSTER: LazyLock<NatsCluster> =
    LazyLock::new(|| NatsCluster::start().expect("a NATS cluster"));

fn main() -> ExitCode {
    let one = Fixture::new("nats", |options| {
        kv_nats::Builder::new(SERVER.url()).options(options).open()
    });
    let three = Fixture::new("nats-cluster", |options| {
        kv_nats::Builder::new(CLUSTER.url()).options(options).open()
    });
    kv_conformance::run([
        on(Binary::nats(), one.secret(PASSWORD)),
        on(Binary::nats_for_clusters(), three),
    ])
}

/// `KV_NATS_SERVER` can name a server without atomic batches, which must then refuse them.
fn on(binary: Result<Binary, impl Debug>, fixture: Fixture) -> Fixture {
    match binary
        .expect("a NATS server")
        .version()
        .has_atomic_batches()
    {
        true => fixture,
        false => fixture.refuses_several_keys(),
    }
}
