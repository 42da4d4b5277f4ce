//! Benchmarks of every backend beside its bare driver and peers.
