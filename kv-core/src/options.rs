use crate::limits::DEFAULT_MAX_VALUE_BYTES;
use crate::{Bucket, Result, Scope, ScopeKind};
use std::time::Duration;

/// The settings that every backend takes.
///
/// ```
/// use kv_core::{Bucket, Options};
/// use std::time::Duration;
///
/// let options = Options::new().bucket(Bucket::new("billing")?).timeout(Duration::from_secs(2));
/// assert_eq!(options.get_bucket().as_str(), "billing");
/// # Ok::<(), kv_core::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    bucket: Bucket,
    is_bucket_chosen: bool,
    instance: Option<Scope>,
    timeout: Duration,
    max_value_bytes: usize,
    history: Option<HistoryLimits>,
    access: Access,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            bucket: Bucket::default(),
            is_bucket_chosen: false,
            instance: None,
            timeout: Duration::from_secs(5),
            max_value_bytes: DEFAULT_MAX_VALUE_BYTES,
            history: None,
            access: Access::Create,
        }
    }

    /// The bucket to open, in place of the URL's `bucket`. The default is `kv`.
    pub fn bucket(mut self, bucket: Bucket) -> Self {
        (self.bucket, self.is_bucket_chosen) = (bucket, true);
        self
    }

    /// Takes the bucket that a URL names, unless [`Self::bucket`] has chosen one. Each backend calls
    /// this as it opens.
    pub fn or_bucket(self, in_url: Option<Bucket>) -> Self {
        match in_url {
            Some(bucket) if !self.is_bucket_chosen => self.bucket(bucket),
            _ => self,
        }
    }

    /// The id that [`Scope::instance`] stands for. The default is the host name.
    pub fn instance(mut self, id: impl AsRef<str>) -> Result<Self> {
        self.instance = Some(Scope::instance_named(id)?);
        Ok(self)
    }

    /// How long one request may take, kept between 1 ms and a year. The default is 5 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(31_536_000));
        self
    }

    /// The largest value that this handle writes. The default is 1,000,000 bytes.
    pub fn max_value_bytes(mut self, bytes: usize) -> Self {
        self.max_value_bytes = bytes;
        self
    }

    /// Stores new bounds on the event history in the bucket, for all its clients.
    ///
    /// Without this, an existing bucket keeps its bounds and a new one gets the defaults.
    pub fn history(mut self, limits: HistoryLimits) -> Self {
        self.history = Some(limits);
        self
    }

    /// Whether the handle may create the bucket, and write to it. The default is both.
    pub fn access(mut self, access: Access) -> Self {
        self.access = access;
        self
    }

    /// See [`Self::access`].
    #[inline]
    pub fn get_access(&self) -> Access {
        self.access
    }

    /// See [`Self::bucket`].
    pub fn get_bucket(&self) -> &Bucket {
        &self.bucket
    }

    /// See [`Self::timeout`].
    pub fn get_timeout(&self) -> Duration {
        self.timeout
    }

    /// See [`Self::max_value_bytes`].
    #[inline]
    pub fn get_max_value_bytes(&self) -> usize {
        self.max_value_bytes
    }

    /// See [`Self::history`].
    pub fn get_history(&self) -> Option<HistoryLimits> {
        self.history
    }

    /// When a backend should give up on a request: just before the store does, so that the caller
    /// hears the cause, and whether a write was ever sent.
    pub fn backend_timeout(&self) -> Duration {
        self.timeout - (self.timeout / 10).min(Duration::from_millis(100))
    }

    pub(crate) fn instance_scope(&self) -> Scope {
        let host = || Scope::instance_named(gethostname::gethostname().to_string_lossy());
        let named = self.instance.clone().map_or_else(host, Ok);
        named.unwrap_or_else(|_| Scope::of_valid(ScopeKind::Instance, "localhost"))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

/// What a handle may do to its bucket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    /// Read and write, and create the bucket if it is missing.
    #[default]
    Create,
    /// Read and write. A missing bucket is [`NotFound`](crate::ErrorKind::NotFound), and nothing
    /// is created.
    Existing,
    /// Like `Existing`, but every write is [`ReadOnly`](crate::ErrorKind::ReadOnly).
    ReadOnly,
}

/// How much event history a bucket keeps for watches to resume from.
///
/// Past either bound the oldest events go, in steps, so somewhat more may be kept for a while. The
/// bounds never remove a live entry or block a write. The default is 100,000 events and 64 MiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HistoryLimits {
    events: u64,
    bytes: u64,
}

impl HistoryLimits {
    /// Bounds by count and by size. Each is at least 1.
    pub fn new(events: u64, bytes: u64) -> Self {
        Self {
            events: events.max(1),
            bytes: bytes.max(1),
        }
    }

    /// The bound on the number of events.
    pub fn events(self) -> u64 {
        self.events
    }

    /// The bound on the size of the events' keys and values.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// How far a [checkpoint](crate::backend::checkpoints) can hold the history back: ten times
    /// the events and four times the bytes.
    #[must_use]
    pub fn held(self) -> Self {
        Self::new(self.events.saturating_mul(10), self.bytes.saturating_mul(4))
    }
}

impl Default for HistoryLimits {
    fn default() -> Self {
        Self::new(100_000, 64 << 20)
    }
}
