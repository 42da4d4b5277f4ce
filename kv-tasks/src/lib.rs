//! Key-value, trigger and lock tasks, described in YAML or JSON.
