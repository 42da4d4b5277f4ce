//! Triggers, checkpoints and snapshot-then-follow for kv-core stores.
