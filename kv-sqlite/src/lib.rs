//! The embedded, durable SQLite backend for kv-core.
