//! What a handle was opened with.

use kv_core::{Access, HistoryLimits, Options};
use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) access: Access,
    /// Whether not even an expiry is recorded.
    pub(crate) read_only: bool,
    pub(crate) timeout: Duration,
    /// The bounds that this handle was asked to store.
    pub(crate) wanted_history: Option<HistoryLimits>,
    pub(crate) sync_interval: Duration,
    /// Whether callers may write to a bucket that is set up to lose entries.
    pub(crate) accepts_losses: bool,
    pub(crate) shape: Shape,
}

/// What was asked for of a new stream.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) replicas: Option<u8>,
    pub(crate) max_bytes: Option<u64>,
}

impl Settings {
    pub(crate) fn new(
        options: &Options,
        shape: Shape,
        read_only: bool,
        sync_interval: Duration,
        accepts_losses: bool,
    ) -> Self {
        Self {
            access: options.get_access(),
            read_only,
            timeout: options.backend_timeout(),
            wanted_history: options.get_history(),
            sync_interval,
            accepts_losses,
            shape,
        }
    }

    /// Whether the handle may create, convert or reconfigure a stream.
    pub(crate) fn may_configure(&self) -> bool {
        !self.read_only && self.access != Access::ReadOnly
    }

    pub(crate) fn syncs_every_write(&self) -> bool {
        self.sync_interval.is_zero()
    }
}
