//! What a backend implements, and the parts that backends share.
//!
//! Implement [`Backend`], wrap it with [`Store::new`](crate::Store::new), and run kv-conformance.
//!
//! | Part | Does |
//! |---|---|
//! | [`Write::effect`] | Decides what a write does to an entry |
//! | [`paged`] | Turns "fetch one page" into a listing |
//! | [`Hub`] | Turns an event [`Log`] into any number of resumable watches |
//! | [`StoreUrl`] | Splits a URL and keeps its secrets out of messages |
//!
//! The enums here are exhaustive on purpose: a backend must handle every case. What is added later
//! comes as a new method with a default.

mod change;
mod effect;
mod hub;
mod position;
mod reply;
mod scan;
mod url;
mod write;

pub use change::{Change, Subscription};
pub use effect::{Current, Effect, NewValue, parse_count};
pub use hub::{Hub, Log, LogPage, Publisher, TailedLog};
pub use position::Position;
pub(crate) use reply::ReplyState;
pub use reply::{Reply, ReplyFuture};
pub use scan::{Detail, Page, Scan, paged};
pub use url::{Secret, StoreUrl};
pub use write::{Action, Condition, Outcome, TtlRule, Write};

use crate::{Cursor, Entry, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope, StoreId};
use futures::stream::BoxStream;
use std::fmt::Debug;

/// One bucket on one kind of storage.
///
/// The store has already checked every limit and named the instance scope. It calls a method only
/// once its caller awaits, and may drop the reply at any point.
///
/// The store abandons `get`, `apply`, `watch` and `info` at its timeout. A backend should give up
/// first, at [`Options::backend_timeout`](crate::Options::backend_timeout), and say why; it must
/// bound each request within a scan or a maintenance run itself. `Debug` output must hold no secret.
pub trait Backend: Debug + Send + Sync + 'static {
    /// Reads a key. An entry at or past its deadline is absent.
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>>;

    /// Makes a write, atomically with its event, and at most once.
    ///
    /// A failure is [`Unavailable`](crate::ErrorKind::Unavailable) only if the write is certain
    /// never to be applied.
    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome>;

    /// Lists live entries, in byte order of the key within each scope.
    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>>;

    /// Subscribes to the matching events after the cursor or, without one, from now on.
    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription>;

    /// The bucket's identity as last seen, without I/O. If the bucket is wiped and created anew,
    /// this follows by the time that a write to the new one returns.
    fn id(&self) -> StoreId;

    /// Describes the backend and the deployment.
    fn info(&self) -> Reply<'_, Info>;

    /// Removes overdue entries and surplus history now.
    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed>;

    /// Removes the bucket. What its other handles do afterwards is unspecified, except that no
    /// watch skips the loss in silence.
    fn destroy(&self) -> Reply<'_, ()>;
}
