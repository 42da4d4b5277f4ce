//! Serves a kv-core store over HTTP.
