//! What `cargo xtask bench` runs.

use anyhow::{Result, ensure};
use clap::Parser;
use kv_bench::harness::{Row, measure, serve_if_child};
use kv_bench::{report, rows};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

/// Measures each row beside its peer, and prints the ratios
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// Run only the rows whose ids contain one of these
    filters: Vec<String>,
    /// Leave out the rows whose ids contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Print a line of JSON for each row, in place of the tables
    #[arg(long)]
    json: bool,
    /// Put each table that is measured whole into the manual. It implies --full
    #[arg(long)]
    docs: bool,
    /// Run the growth cases at their full size, which takes much longer
    #[arg(long)]
    full: bool,
}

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
    let matches = |row: &Row, filters: &[String]| filters.iter().any(|it| row.id().contains(it));
    let chosen = Vec::from_iter(rows.iter().filter(|row| {
        (arguments.filters.is_empty() || matches(row, &arguments.filters))
            && !matches(row, &arguments.skip)
    }));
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
