//! What the `http://` backend and the server say to each other: the
//! [`Backend`](kv_core::backend::Backend) trait as JSON, with nothing left out.
//!
//! Each shape is made with `new` or `From`, and read back with `parse`, which checks it.

mod batch;
mod bucket;
mod commit;
mod disruption;
mod entry;
mod scan;
mod watch;

pub use batch::{Batch, BatchReply, Operated, Operation};
pub use bucket::{BucketInfo, BucketName, Buckets, Destroy, History, Maintain, Maintained, Open};
pub use commit::{Commit, CommitReply};
pub use disruption::Disrupted;
pub use entry::{Address, Found};
pub use scan::{ScanRequest, Scanned};
pub use watch::{Happened, Place, WatchRequest};

/// The header of a reply that has the bucket's [`StoreId`](kv_core::StoreId).
pub const STORE_ID_HEADER: &str = "kv-store-id";
/// The header that comes with [`STORE_ID_HEADER`] if the server's store
/// [may forget locks](kv_core::backend::Backend::may_forget_locks).
pub const MAY_FORGET_LOCKS_HEADER: &str = "kv-may-forget-locks";
/// The header of a stream of events that has the cursor after which it starts.
pub const CURSOR_HEADER: &str = "kv-cursor";
/// The type of the server-sent event that ends a stream with a [`Failed`](crate::wire::Failed).
pub const ERROR_EVENT: &str = "error";
/// The type of the server-sent event that ends a listing. Without it, the listing was cut short.
pub const END_EVENT: &str = "end";
/// The message of a 404 that is about the URL, and not about a bucket or a key.
pub const NO_ROUTE: &str = "no such route: see /openapi.json";

fn parse_some<T: std::str::FromStr>(text: Option<String>) -> Result<Option<T>, T::Err> {
    text.map(|text| text.parse()).transpose()
}
