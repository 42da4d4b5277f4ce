//! Shows measurements: as tables, as JSON, as a chart, and in the manual.

mod chart;
mod headlines;
mod json;
mod number;
mod page;
mod table;

pub use json::json_line;
pub use page::{update_manual, write_files};
pub use table::{brief, tables};

#[cfg(test)]
fn example(id: &str, ours: f64) -> crate::harness::Measurement {
    use crate::harness::{Measurement, Row, Sample};
    let row = Row::new(id, "put", "bare <driver>", async || {
        anyhow::bail!("not run")
    });
    let sample = |figure| Sample {
        figures: vec![figure; 2],
        p99: Some(0.0025),
    };
    Measurement {
        row: row.target(2.0, 8.0),
        ours: sample(ours),
        peer: sample(1000.0),
    }
}
