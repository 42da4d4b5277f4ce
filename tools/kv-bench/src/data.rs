//! The keys and the value that every row uses.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::ScopedStore;
use std::sync::Arc;

const KEY_BYTES: usize = 20;

/// The value: 32 bytes.
pub const VALUE: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";

/// The key with this number: 20 bytes. All but its last two are a prefix that 100 keys share, which
/// ends in a `.` as the prefixes that NATS can select do.
pub fn key(number: u64) -> String {
    format!("key-{:013}.{:02}", number / 100, number % 100)
}

/// The first so many [`key`]s, in a fixed, shuffled order. Clones share them.
#[derive(Debug, Clone)]
pub struct Keys(Arc<str>);

impl Keys {
    /// The keys numbered from zero up to `count`.
    pub fn new(count: u64) -> Self {
        let mut numbers: Vec<_> = (0..count).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        // One buffer, read from start to end, keeps the harness's own cache misses out of the figures.
        Self(numbers.into_iter().map(key).collect::<String>().into())
    }

    /// How many there are.
    #[inline]
    pub fn count(&self) -> u64 {
        (self.0.len() / KEY_BYTES) as u64
    }

    /// The key for an operation. Consecutive operations get unrelated keys, and all come in turn.
    #[inline]
    pub fn pick(&self, operation: u64) -> &str {
        // A 32-bit division takes half the time, which shows in a get of 30 ns.
        let start = (operation as u32 % self.count() as u32) as usize * KEY_BYTES;
        &self.0[start..start + KEY_BYTES]
    }

    /// Every key, in sorted order, which is unrelated to the order of [`Self::pick`].
    pub fn sorted(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.count()).map(key)
    }

    /// Stores [`VALUE`] under every key.
    pub async fn fill(&self, scoped: &ScopedStore) -> Result<()> {
        let put = async |key: String| Ok(scoped.put(&key, VALUE).await.map(drop)?);
        in_bulk(self.sorted(), put).await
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
