//! The NATS JetStream backend for kv-core.
