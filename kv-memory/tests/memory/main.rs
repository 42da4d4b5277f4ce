//! What is particular to the memory store. The contract itself is in `conformance.rs`.

mod allocation;
mod cap;
mod expiry;
mod records;
mod threads;

use kv_core::Store;

async fn detail(store: &Store, name: &str) -> usize {
    store.info().await.unwrap().details[name].parse().unwrap()
}
