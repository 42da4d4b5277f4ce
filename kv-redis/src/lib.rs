//! The Redis and Valkey backend for kv-core.
