//! The data of every row: what a workflow's run would store.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::{Scope, ScopedStore, Store};
use std::sync::Arc;

const RUN: &str = "0b9d6f5e-3c1a-4e7b-9a52-6d8f0c4e2a71";
const KEY_BYTES: usize = 24;
/// The size of a value, unless a row names another.
pub const VALUE_BYTES: usize = 200;
/// A prime, so that a key's next value differs: a store may skip writing the same bytes.
const VALUES: usize = 13;

/// The execution scope that holds the keys.
pub fn run_in(store: &Store) -> Result<ScopedStore> {
    Ok(store.scope(Scope::execution(RUN)?))
}

/// The key with this number.
pub fn key(number: u64) -> String {
    format!("{}{:02}", prefix(number), number % 100)
}

/// What this key shares with 99 others. It ends in a `.`, as the prefixes that NATS can select do.
pub fn prefix(number: u64) -> String {
    format!("order.{:015}.", number / 100)
}

/// A key or prefix as a peer has it, which knows no scopes.
pub fn joined(key: &str) -> String {
    format!("execution.{RUN}.{key}")
}

/// Keys in a fixed, shuffled order, and JSON values for them. Clones share both.
#[derive(Debug, Clone)]
pub struct Data {
    /// One buffer, read from start to end, keeps the harness's own cache misses out of the figures.
    keys: Arc<str>,
    key_bytes: usize,
    count: u32,
    values: Arc<[String; VALUES]>,
}

impl Data {
    /// The [`key`]s numbered from zero up to `count`.
    pub fn new(count: u64) -> Self {
        Self::with_values_of(VALUE_BYTES, count)
    }

    /// The same, with values of another size.
    pub fn with_values_of(bytes: usize, count: u64) -> Self {
        let (mut numbers, mut random) = (Vec::from_iter(0..count), fastrand::Rng::with_seed(1));
        random.shuffle(&mut numbers);
        let value = |attempt| {
            let mut json = format!(r#"{{"attempt":{attempt},"state":""#);
            json.extend((json.len() + 2..bytes).map(|_| random.alphanumeric()));
            json + r#""}"#
        };
        Self {
            keys: numbers.into_iter().map(key).collect::<String>().into(),
            key_bytes: KEY_BYTES,
            count: count as u32,
            values: Arc::new(std::array::from_fn(value)),
        }
    }

    /// The same data for a peer, with each key [`joined`] beforehand.
    pub fn for_peer(&self) -> Self {
        let keys = (0..self.count()).map(|number| joined(self.key(number)));
        Self {
            keys: keys.collect::<String>().into(),
            key_bytes: joined(self.key(0)).len(),
            ..self.clone()
        }
    }

    /// How many keys there are.
    pub fn count(&self) -> u64 {
        self.count.into()
    }

    /// The key for an operation. Consecutive operations get unrelated keys, and all come in turn.
    #[inline]
    pub fn key(&self, operation: u64) -> &str {
        // A 32-bit division takes half the time, which shows in a get in memory.
        let start = (operation as u32 % self.count) as usize * self.key_bytes;
        &self.keys[start..start + self.key_bytes]
    }

    /// The value for an operation.
    #[inline]
    pub fn value(&self, operation: u64) -> &[u8] {
        self.values[operation as usize % VALUES].as_bytes()
    }

    /// Every key with a value, in sorted order, which is unrelated to the order of [`Self::key`].
    pub fn entries(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut keys = Vec::from_iter((0..self.count()).map(|number| self.key(number)));
        keys.sort_unstable();
        keys.into_iter().zip((0..).map(|number| self.value(number)))
    }

    /// Stores every entry in the [run's scope](run_in), and gives that.
    pub async fn fill(&self, store: &Store) -> Result<ScopedStore> {
        let run = run_in(store)?;
        let put = async |(key, value)| Ok(run.put(key, value).await.map(drop)?);
        in_bulk(self.entries(), put).await?;
        Ok(run)
    }
}

/// Runs `write` on each item, with enough in flight to fill any backend's batches.
pub async fn in_bulk<T>(
    items: impl Iterator<Item = T>,
    write: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    let writes = stream::iter(items).map(|item| write(item));
    writes.buffer_unordered(256).try_collect().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_data_has_the_stated_sizes_and_the_peer_gets_the_same() {
        for bytes in [32, VALUE_BYTES, 4096] {
            let data = Data::with_values_of(bytes, 1000);
            for (key, value) in data.entries() {
                assert_eq!((key.len(), value.len()), (24, bytes));
                serde_json::from_slice::<serde_json::Value>(value).unwrap();
            }
            assert_eq!(data.for_peer().key(1007), joined(data.key(7)));
            assert_ne!(data.value(7), data.value(1007));
        }
    }
}
