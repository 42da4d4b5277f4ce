//! Criterion's reports: the same workloads on every backend, and each row beside its peer.

use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput, measurement::WallTime};
use kv_bench::deployment::BACKENDS;
use kv_bench::harness::{Role, Row, Stage, serve_if_child};
use kv_bench::rows::{self, workloads};
use std::cell::LazyCell;
use std::time::Duration;

fn main() -> anyhow::Result<()> {
    let rows = rows::all(rows::Scale::Quick);
    // `cargo test --all-targets` runs this too, without the flag.
    if serve_if_child(&rows)? || !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();

    for workload in workloads::ALL {
        let mut group = criterion.benchmark_group(workload.name);
        for backend in BACKENDS {
            let row = workload.on(backend);
            add(&mut group, &row, &[(row.id(), Role::Ours)]);
        }
    }
    for row in rows.iter().filter(|row| row.suits_criterion()) {
        let sides = Role::BOTH.map(|role| (role.name(), role));
        add(&mut criterion.benchmark_group(row.id()), row, &sides);
    }
    criterion.final_summary();
    Ok(())
}

fn add(group: &mut BenchmarkGroup<'_, WallTime>, row: &Row, sides: &[(&str, Role)]) {
    // Equal samples, since a small one would not keep 64 tasks busy.
    group.sampling_mode(SamplingMode::Flat);
    group.throughput(Throughput::Elements(1));
    // A row that the filter leaves out starts no server.
    let stage = LazyCell::new(|| Stage::new(row).expect("the row's set-up failed"));
    for &(name, role) in sides {
        group.bench_function(name, |bencher| {
            let stage = &*stage;
            bencher.iter_custom(|count| stage.time(role, count).expect("an operation failed"));
        });
    }
}
