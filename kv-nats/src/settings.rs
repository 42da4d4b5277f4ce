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
    pub(crate) replicas: u8,
}

impl Settings {
    pub(crate) fn new(
        options: &Options,
        replicas: u8,
        read_only: bool,
        sync_interval: Duration,
    ) -> Self {
        Self {
            access: options.get_access(),
            read_only,
            timeout: options.backend_timeout(),
            wanted_history: options.get_history(),
            sync_interval,
            replicas,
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
