//! What `cargo xtask bench` runs.

mod arguments;

use anyhow::{Result, ensure};
use arguments::Arguments;
use clap::Parser;
use kv_bench::harness::{Row, measure, serve_if_child};
use kv_bench::{report, rows};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<()> {
    let arguments = Arguments::parse();
    let rows = rows::all(match arguments.full || arguments.docs {
        true => rows::Scale::Full,
        false => rows::Scale::Quick,
    });
    if serve_if_child(&rows)? {
        return Ok(());
    }
    let chosen = Vec::from_iter(rows.iter().filter(|row| arguments.chooses(row.id())));
    let ids = Vec::from_iter(rows.iter().map(Row::id)).join(", ");
    ensure!(!chosen.is_empty(), "no id matches; the rows are {ids}");

    let (mut measurements, mut failed) = (Vec::new(), Vec::new());
    for together in chosen.chunk_by(|one, next| one.shares_peer_with(next)) {
        let started = Instant::now();
        let group = measure(together).unwrap_or_else(|error| {
            let ids = Vec::from_iter(together.iter().map(|row| row.id())).join(", ");
            eprintln!("{ids} failed: {error:#}");
            failed.push(ids);
            Vec::new()
        });
        for measured in group {
            let (id, result) = (measured.row.id(), report::brief(&measured));
            let (done, took) = (measurements.len() + 1, started.elapsed().as_secs());
            eprintln!("[{done}/{}] {id}: {result} ({took} s)", chosen.len());
            if arguments.json {
                println!("{}", report::json_line(&measured));
            }
            measurements.push(measured);
        }
    }

    if !arguments.json {
        print!("{}", report::tables(&measurements));
    }
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    report::write_files(&workspace.join("target/bench"), &measurements)?;
    if arguments.docs {
        let updated = report::update_manual(&workspace, &rows, &measurements)?;
        eprintln!("tables updated in the manual: {updated:?}");
    }
    ensure!(failed.is_empty(), "not measured: {}", failed.join(", "));
    Ok(())
}
