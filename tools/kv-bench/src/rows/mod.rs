//! Every row, in a file for each subject.

mod durable_growth;
mod growth;
#[cfg(feature = "etcd")]
mod http;
mod latency;
mod lock;
mod memory;
mod memory_growth;
mod memory_peers;
mod nats;
mod redis;
mod safety;
mod sqlite;
pub mod workloads;

use crate::harness::Row;
pub use durable_growth::Scale;

/// The rows, in the order of the tables.
pub fn all(scale: Scale) -> Vec<Row> {
    let subjects = [
        memory::rows(),
        redis::rows(),
        nats::rows(),
        sqlite::rows(),
        lock::rows(),
        #[cfg(feature = "etcd")]
        http::rows(),
        safety::rows(),
        latency::rows(),
        memory_growth::rows(),
        durable_growth::rows(scale),
    ];
    subjects.into_iter().flatten().collect()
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
