//! Opens a kv-core store from a URL.
