//! Every row, in a file for each subject.

#[cfg(feature = "etcd")]
mod etcd;
mod growth;
mod latency;
mod lock;
mod memory;
mod memory_peers;
mod nats;
mod redis;
mod sqlite;
mod turns;
pub mod workloads;

use crate::harness::Row;
pub use growth::Scale;

/// The sizes of value that get further rows, with what those add to an id.
const OTHER_SIZES: [(usize, &str); 2] = [(32, "32b"), (4096, "4kb")];

/// The rows, in the order of the tables.
pub fn all(scale: Scale) -> Vec<Row> {
    let subjects = [
        memory::rows(),
        redis::rows(),
        nats::rows(),
        sqlite::rows(),
        lock::rows(),
        #[cfg(feature = "etcd")]
        etcd::rows(),
        latency::rows(),
        growth::rows(scale),
    ];
    subjects.into_iter().flatten().collect()
}

/// The rows that repeat one with smaller and larger values. `row` takes an id, the work and a size.
fn at_other_sizes(id: &str, work: &str, row: impl Fn(String, String, usize) -> Row) -> [Row; 2] {
    OTHER_SIZES.map(|(bytes, suffix)| {
        let work = format!("{work}, values of {bytes} B");
        row(format!("{id}-{suffix}"), work, bytes)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn every_row_has_an_id_of_its_own_that_is_safe_in_a_shell_and_a_chart() {
        let mut seen = HashSet::new();
        for row in super::all(super::Scale::Quick) {
            let plain = |c: char| c.is_ascii_alphanumeric() || c == '-';
            assert!(row.id.chars().all(plain), "{row:?}");
            assert!(seen.insert(row.id.clone()), "{row:?} is there twice");
        }
    }
}
