//! The in-memory backend for kv-core.
