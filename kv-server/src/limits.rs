//! Every bound on what clients can make the server hold.

use std::time::Duration;

pub(crate) const BODY_BYTES: usize = 8 << 20;
/// Of the request line and the headers together.
pub(crate) const HEAD_BYTES: usize = 64 << 10;
pub(crate) const PAGE_ITEMS: usize = 1000;
/// Of keys and values. A page has one item even if that is more.
pub(crate) const PAGE_BYTES: usize = 4 << 20;
/// What a listing may hold at once, with the page that it has from the store.
pub(crate) const LISTING_BYTES: usize = 8 << 20;
pub(crate) const RECONCILE_ENTRIES: usize = 100_000;
pub(crate) const OWNER_BYTES: usize = 256;
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a stopping server waits for a client to finish sending or reading.
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(2);

/// The bounds that can be set. Beyond one, a request gets a 503, or a 408 if it was too slow.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections, if the server listens by itself. The default is 16,000.
    pub connections: usize,
    /// Streams of events or keys. The default is 10,000.
    pub streams: usize,
    /// Callers in the queue of a lock. The default is 4,000.
    pub waits: usize,
    /// Buckets with an open handle. The one that has been idle longest is closed to make room. The
    /// default is 64.
    pub open_buckets: usize,
    /// Bytes of all the requests, replies and events above 16 KiB that are on their way. The
    /// default is 256 MiB.
    pub buffered_bytes: usize,
    /// Bytes that the transactions and listings under way could read, if every value were of the
    /// largest size. Further ones wait their turn, for up to the store's timeout. Streams of
    /// keys, which last as long as their readers like, have as much again. The default is 1 GiB.
    pub reading_bytes: usize,
    /// How long a client may take over its headers or its body, stay idle, or read nothing of a
    /// reply. The default is 30 s.
    pub client_timeout: Duration,
    /// The longest silence of a stream or a lock wait. The default is 10 s, and the `http://`
    /// backend expects no more.
    pub heartbeat: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 16_000,
            streams: 10_000,
            waits: 4_000,
            open_buckets: 64,
            buffered_bytes: 256 << 20,
            reading_bytes: 1 << 30,
            client_timeout: Duration::from_secs(30),
            heartbeat: Duration::from_secs(10),
        }
    }
}

impl Limits {
    /// The defaults, lowered to fit a process that may have this many files open. The store keeps
    /// what it needs, and streams and waits leave room for other requests.
    pub fn for_open_files(files: usize) -> Self {
        let most = Self::default();
        let connections = most.connections.min(files - (files / 2).min(1000));
        Self {
            connections,
            streams: most.streams.min(connections * 5 / 8),
            waits: most.waits.min(connections / 4),
            ..most
        }
    }
}
