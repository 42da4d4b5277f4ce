//! Looking at the scopes' stream, as `setup` does at the stock bucket's.

use kv_core::{Scope, ScopedStore, Store};
use kv_testbed::Nats;
use serde_json::Value;

pub(crate) fn scopes_info(server: &Nats) -> Value {
    let info = || server.request("$JS.API.STREAM.INFO.KVS_kv", "");
    kv_testbed::wait_for("the scopes' stream", info).unwrap()
}

pub(crate) fn scopes_state(server: &Nats, name: &str) -> u64 {
    scopes_info(server)["state"][name].as_u64().unwrap_or(0)
}

pub(crate) fn orders(store: &Store) -> ScopedStore {
    store.scope(Scope::workflow("orders").unwrap())
}
