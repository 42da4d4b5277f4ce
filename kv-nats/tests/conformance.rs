//! The contract, on one server and on three replicas.

use kv_conformance::Fixture;
use kv_testbed::{Nats, NatsCluster};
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
    kv_conformance::run([
        Fixture::new("nats", |options| {
            kv_nats::Builder::new(SERVER.url()).options(options).open()
        })
        .secret(PASSWORD)
        .refuses_several_keys(),
        Fixture::new("nats-cluster", |options| {
            let builder = kv_nats::Builder::new(CLUSTER.url()).replicas(3);
            builder.options(options).open()
        })
        .refuses_several_keys(),
    ])
}
