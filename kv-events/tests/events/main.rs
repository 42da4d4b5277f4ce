//! kv-events as its users see it, on the in-memory backend.

mod checkpoints;
mod faulty;
mod follow;
mod mirror;
mod record;
mod repair;
mod triggers;

use kv_core::{HistoryLimits, Options, Store};
use kv_events::Events;

/// A store that keeps about `events` events.
fn forgetful_store(events: u64) -> Store {
    let options = Options::new().history(HistoryLimits::new(events, u64::MAX));
    kv_memory::Builder::new().options(options).open()
}

async fn put_all(store: &Store, keys: impl IntoIterator<Item = impl AsRef<str>>) {
    for key in keys {
        store.cluster().put(key.as_ref(), "v").await.unwrap();
    }
}

async fn put_noise(store: &Store, count: usize) {
    put_all(store, (0..count).map(|n| format!("noise.{n}"))).await;
}

async fn next_key(events: &mut Events) -> String {
    events.recv().await.unwrap().key().to_owned()
}
