//! Writes a run's tables and chart to files.

use super::chart::chart;
use super::headlines::headlines;
use super::table::{sections, table_of, tables};
use crate::harness::{Measurement, Row, Section};
use anyhow::Result;
use kv_testbed::Page;
use std::fs;
use std::path::Path;

const CHART: &str = "performance.svg";

/// Writes the tables and the chart into a folder.
pub fn write_files(folder: &Path, measurements: &[Measurement]) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("results.md"), tables(measurements))?;
    Ok(fs::write(folder.join(CHART), chart(measurements))?)
}

/// Replaces each table of the manual's results for which all of its `rows` were measured, and gives
/// their titles. With the first come the chart and the README's table.
pub fn update_manual(root: &Path, rows: &[Row], measured: &[Measurement]) -> Result<Vec<String>> {
    let is_measured = |row: &Row| measured.iter().any(|it| it.row.id == row.id);
    let mut whole = sections(measured);
    whole.retain(|it| {
        rows.iter()
            .all(|row| row.section != *it || is_measured(row))
    });
    let setting = format!("{} SQLite is {}.", Page::setting()?, rusqlite::version());
    for section in &whole {
        let table = format!("{setting}\n\n{}", table_of(*section, measured));
        Page::results(root).replace(&section.title(), &table)?;
    }
    if whole.contains(&Section::Targets) {
        fs::write(root.join("docs").join(CHART), chart(measured))?;
        Page::at(root.join("README.md")).replace("Headlines", &headlines(measured))?;
    }
    Ok(whole.into_iter().map(Section::title).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::example;

    #[test]
    fn only_a_whole_table_goes_into_the_manual_with_its_chart_and_headlines() {
        let (root, real) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
        fs::create_dir(root.path().join("docs")).unwrap();
        for page in ["README.md", "docs/results.md"] {
            fs::copy(format!("{real}/../../{page}"), root.path().join(page)).unwrap();
        }
        let measured = [example("nats-put-c64", 31_400.0), example("other", 1.0)];
        let rows = measured.clone().map(|it| it.row);
        let update = |measured| update_manual(root.path(), &rows, measured).unwrap();
        assert_eq!(update(&measured[..1]), [""; 0]);
        assert_eq!(update(&measured), ["Against peers"]);

        let read = |name| fs::read_to_string(root.path().join(name)).unwrap();
        assert!(read("docs/results.md").contains("`other`"));
        assert!(read("docs/performance.svg").contains("other"));
        assert!(read("README.md").contains("| 31.4k/s | bare <driver> | 31.4 |"));
    }
}
