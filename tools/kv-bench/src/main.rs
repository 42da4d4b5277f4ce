//! What `cargo xtask bench` runs.

use anyhow::{Result, ensure};
use clap::Parser;
use kv_bench::harness::{Stage, serve_if_child};
use kv_bench::{report, rows};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

/// Measures each row beside its peer, and prints the ratios
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// Run only the rows whose ids contain this
    filter: Option<String>,
    /// Print a line of JSON for each row, in place of the tables
    #[arg(long)]
    json: bool,
    /// Put the tables and the chart in docs/performance.md
    #[arg(long, conflicts_with = "filter")]
    docs: bool,
    /// Grow SQLite, Redis and NATS as far as memory, which takes much longer
    #[arg(long, conflicts_with = "docs")]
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
    let rows = rows::all(match arguments.full {
        true => rows::Scale::Full,
        false => rows::Scale::Quick,
    });
    if serve_if_child(&rows)? {
        return Ok(());
    }
    let filter = arguments.filter.unwrap_or_default();
    let chosen: Vec<_> = rows.iter().filter(|it| it.id().contains(&filter)).collect();
    let ids: Vec<_> = rows.iter().map(|row| row.id()).collect();
    let ids = ids.join(", ");
    ensure!(
        !chosen.is_empty(),
        "no id contains {filter:?}; the rows are {ids}"
    );
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let docs = workspace.join("docs");
    if arguments.docs {
        report::check_page(&docs)?;
    }

    let (mut measurements, mut failed) = (Vec::new(), Vec::new());
    for (index, row) in chosen.iter().enumerate() {
        let started = Instant::now();
        let progress = format!("[{}/{}] {}", index + 1, chosen.len(), row.id());
        match Stage::new(row).and_then(|stage| stage.measure()) {
            Ok(measured) => {
                let (result, took) = (report::brief(&measured), started.elapsed().as_secs_f64());
                eprintln!("{progress}: {result} ({took:.0} s)");
                if arguments.json {
                    println!("{}", report::json_line(&measured));
                }
                measurements.push(measured);
            }
            Err(error) => {
                eprintln!("{progress} failed: {error:#}");
                failed.push(row.id());
            }
        }
    }

    if !arguments.json {
        print!("{}", report::tables(&measurements));
    }
    report::write_files(&workspace.join("target/bench"), &measurements)?;
    ensure!(failed.is_empty(), "not measured: {}", failed.join(", "));
    if arguments.docs {
        report::update_page(&docs, &measurements)?;
    }
    Ok(())
}
