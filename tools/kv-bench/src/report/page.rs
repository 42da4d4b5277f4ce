//! Writes a run's tables and chart to files.

use super::chart::chart;
use super::tables;
use crate::harness::Measurement;
use anyhow::{Context, Result};
use kv_testbed::{Nats, Redis};
use std::fs;
use std::path::Path;

const PAGE: &str = "performance.md";
const CHART: &str = "performance.svg";
const START: &str = "<!-- cargo xtask bench --docs writes from here -->";
const END: &str = "<!-- to here -->";

/// Writes the tables and the chart into a folder.
pub fn write_files(folder: &Path, measurements: &[Measurement]) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(PAGE), tables(measurements))?;
    Ok(fs::write(folder.join(CHART), chart(measurements))?)
}

/// Checks, before a long run, that the manual in `docs` has a place for the results.
pub fn check_page(docs: &Path) -> Result<()> {
    page_with(docs, "").map(drop)
}

/// Replaces the results in the manual's page on performance, and its chart.
pub fn update_page(docs: &Path, measurements: &[Measurement]) -> Result<()> {
    let results = format!(
        "{}\n\n![Each row's ratio to its peer]({CHART})\n\n{}",
        machine()?,
        tables(measurements)
    );
    fs::write(docs.join(PAGE), page_with(docs, &results)?)?;
    Ok(fs::write(docs.join(CHART), chart(measurements))?)
}

fn page_with(docs: &Path, results: &str) -> Result<String> {
    let path = docs.join(PAGE);
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
    let lacks = |marker| format!("{path:?} lacks the line {marker}");
    let (before, rest) = page.split_once(START).with_context(|| lacks(START))?;
    let (_, after) = rest.split_once(END).with_context(|| lacks(END))?;
    Ok(format!("{before}{START}\n\n{results}\n{END}{after}"))
}

fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find(|it| it.starts_with("model name"));
    let model = model.and_then(|line| line.split_once(": "));
    Ok(format!(
        "Measured on {} cores ({}) under {}, with Redis {}, NATS {} and SQLite {}.",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        std::env::consts::OS,
        Redis::start()?.version(),
        Nats::start()?.version(),
        rusqlite::version(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_results_replace_the_old_and_leave_the_prose() {
        let docs = tempfile::tempdir().unwrap();
        let page = |results| format!("Method\n{START}\n\n{results}\n{END}\nCauses\n");
        fs::write(docs.path().join(PAGE), page("old")).unwrap();
        assert_eq!(page_with(docs.path(), "new").unwrap(), page("new"));
    }

    #[test]
    fn the_page_gets_the_machine_the_table_and_a_chart_beside_it() {
        let docs = tempfile::tempdir().unwrap();
        fs::write(docs.path().join(PAGE), format!("{START}\n{END}\n")).unwrap();
        update_page(docs.path(), &[crate::report::example("some-row", 3000.0)]).unwrap();
        let read = |name| fs::read_to_string(docs.path().join(name)).unwrap();
        for wanted in [rusqlite::version(), CHART, "`some-row`"] {
            assert!(read(PAGE).contains(wanted), "{}", read(PAGE));
        }
        assert!(read(CHART).contains("some-row"));
    }

    #[test]
    fn the_manual_has_a_place_for_the_results() {
        check_page(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")).unwrap();
    }
}
