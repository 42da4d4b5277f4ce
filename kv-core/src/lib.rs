//! Scoped key-value state with TTLs, counters, compare-and-swap, events and reconcile, on any backend.
