//! Benchmarks of every backend beside its bare driver and its peers.
//!
//! A [`Row`](harness::Row) is defined once, in [`rows`], and serves both `cargo xtask bench`, which
//! prints ratios from interleaved rounds, and `cargo bench`, which gives criterion's reports.

pub mod data;
pub mod deployment;
pub mod harness;
pub mod report;
pub mod rows;
