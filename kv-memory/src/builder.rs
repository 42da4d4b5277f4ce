use crate::backend::Memory;
use kv_core::{Options, Store};
use std::sync::Arc;

/// Opens a store with settings.
///
/// ```
/// use kv_core::{HistoryLimits, Options};
///
/// let options = Options::new().history(HistoryLimits::new(1000, 1 << 20));
/// let store = kv_memory::Builder::new().options(options).max_bytes(256 << 20).open();
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    options: Options,
    max_bytes: Option<usize>,
}

impl Builder {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Caps the memory of the entries, each counted as its scope, key and value plus 240 bytes.
    /// History has [bounds of its own](Options::history). The default is no cap.
    ///
    /// A write that would pass the cap fails with [`Full`](kv_core::ErrorKind::Full). Nothing is
    /// ever evicted, since an entry may be a lock.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// Opens a new, empty store.
    ///
    /// Its clock follows `tokio::time::pause` and `advance`.
    pub fn open(self) -> Store {
        let history = self.options.get_history().unwrap_or_default();
        Store::new(Arc::new(Memory::new(history, self.max_bytes)), self.options)
    }
}
