use crate::harness::{Measurement, Unit};
use serde_json::json;

/// One line of JSON. `ours` and `peer` are scores, so that `ratio` is always the one over the other.
pub fn json_line(measured: &Measurement) -> String {
    let Measurement { row, ours, peer } = measured;
    let line = json!({
        "id": row.id,
        "ours": row.unit.score(ours.median()),
        "peer": row.unit.score(peer.median()),
        "ratio": measured.ratio(),
        "unit": match row.unit {
            Unit::PerSecond => "operations/s",
            Unit::Seconds => "1/s",
            Unit::Bytes => "entries/byte",
        },
        "spread": measured.spread(),
        "must": row.target.map(|target| target.must),
        "goal": row.target.map(|target| target.goal),
        "ours_p99_seconds": ours.p99,
        "peer_p99_seconds": peer.p99,
    });
    line.to_string()
}
