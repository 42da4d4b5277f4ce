//! The kv-core contract as a test suite that any backend can run.
