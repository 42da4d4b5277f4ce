//! What a backend implements, and the parts that backends share.
//!
//! Implement [`Backend`], wrap it with [`Store::new`](crate::Store::new), and run kv-conformance.
//!
//! | Part | Does |
//! |---|---|
//! | [`Transaction::plan`] | Decides what a commit does: its edits, events and answer |
//! | [`paged`] | Turns "fetch one page" into a listing |
//! | [`Hub`] | Turns an event [`Log`] into any number of resumable watches |
//! | [`Extent`] | Tells whether a history still has a position |
//! | [`Sweeper`] | Runs a sweep at each deadline |
//! | [`Backoff`] | Paces retries |
//! | [`StepWatch`] | Notices a jump of a server's clock |
//! | [`ConnectionMonitor`] | Publishes and logs each outage |
//! | [`Layer`] | Wraps another backend |
//! | [`StoreUrl`] | Splits a URL and keeps its secrets out of messages |
//! | [`SecretFile`] | Reads a file of credentials or certificates |
//! | `Tls` | Turns a URL's `ca`, `cert` and `key` into rustls settings, with the feature `tls` |
//!
//! The enums here are exhaustive on purpose: a backend must handle every case. What is added later
//! comes as a new method with a default.

pub mod checkpoints;

mod backoff;
mod change;
mod disruption;
mod effect;
mod host;
mod hub;
mod layer;
mod plan;
mod position;
mod reply;
mod run_to_end;
mod scan;
mod secret_file;
mod step_watch;
mod sweeper;
#[cfg(feature = "tls")]
mod tls;
mod transaction;
mod uptime;
mod url;
mod write;

pub use crate::connection::ConnectionMonitor;
pub use backoff::Backoff;
pub use change::{Change, Subscription};
pub use disruption::{Cause, Disruption};
pub use effect::{Current, Effect, NewValue, parse_count};
pub use host::Host;
pub use hub::{Hub, Log, LogPage, Publisher, TailedLog, Wanted};
pub use layer::{Inner, Layer};
pub use plan::{Edit, Plan};
pub(crate) use position::foreign_cursor;
pub use position::{Extent, Position};
pub(crate) use reply::ReplyState;
pub use reply::{Reply, ReplyFuture};
pub use run_to_end::RunToEnd;
pub use scan::{Detail, Direction, Page, Scan, paged};
pub use secret_file::SecretFile;
pub use step_watch::{ClockJump, StepWatch};
pub use sweeper::Sweeper;
#[cfg(feature = "tls")]
pub use tls::Tls;
pub(crate) use transaction::check_key_count;
pub use transaction::{Committed, Step, Transaction};
pub use uptime::uptime;
pub use url::{Secret, StoreUrl};
pub use write::{Action, Condition, Outcome, TtlRule, Write};

use crate::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope,
    StoreId,
};
use futures::stream::BoxStream;
use std::fmt::Debug;

/// One bucket on one kind of storage.
///
/// The store has already checked every limit and named the instance scope. It calls a method only
/// once its caller awaits, and may drop the reply at any point.
///
/// The store abandons any request but a scan, `maintain` and `destroy` at its timeout. A backend
/// should give up first, at [`Options::backend_timeout`](crate::Options::backend_timeout), and say why; it must
/// bound each request within a scan or a maintenance run itself. `Debug` output must hold no secret.
pub trait Backend: Debug + Send + Sync + 'static {
    /// Reads a key. An entry at or past its deadline is absent.
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>>;

    /// Carries out a transaction as [planned](Transaction::plan): all its edits and their events
    /// or none, and at most once.
    ///
    /// A failure is [`Unavailable`](crate::ErrorKind::Unavailable) only if the transaction is
    /// certain never to be applied.
    fn commit<'a>(&'a self, scope: &'a Scope, transaction: Transaction<'a>)
    -> Reply<'a, Committed>;

    /// Lists the live entries that the scan names, in its order within each scope.
    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>>;

    /// Subscribes to the matching events after the cursor or, without one, from now on.
    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription>;

    /// The cursor before the oldest event that the history still has.
    fn oldest(&self) -> Reply<'_, Cursor> {
        Reply::ready(Err(no_oldest()))
    }

    /// The bucket's identity as last seen, without I/O. If the bucket is wiped and created anew,
    /// this follows by the time that a write to the new one returns.
    fn id(&self) -> StoreId;

    /// What may have cost this scope acknowledged writes, or ended its TTLs early, without I/O. It
    /// is up to date by the time that any commit in the scope returns, applied or rejected. Of each
    /// [`Cause`], the latest is enough. A healthy durable store, new or restarted, has none.
    fn disruptions(&self, _scope: &Scope) -> Vec<Disruption> {
        Vec::new()
    }

    /// Whether the user chose a store that a restart can rob of acknowledged writes while locks'
    /// holders live on, without I/O. It could lose all word of a long TTL, so locks refuse one.
    fn may_forget_locks(&self) -> bool {
        false
    }

    /// Makes one round trip. While connections are refused, it fails at once.
    fn ping(&self) -> Reply<'_, ()> {
        Reply::later(async { self.info().await.map(drop) })
    }

    /// Where the backend reports its outages, if it has a server.
    fn connection(&self) -> Option<&ConnectionMonitor> {
        None
    }

    /// Describes the backend and the deployment.
    fn info(&self) -> Reply<'_, Info>;

    /// Removes overdue entries and surplus history now.
    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed>;

    /// Removes the bucket. What its other handles do afterwards is unspecified, except that no
    /// watch skips the loss in silence.
    fn destroy(&self) -> Reply<'_, ()>;
}

fn no_oldest() -> Error {
    let message = "this backend cannot tell where its history starts";
    Error::new(ErrorKind::Unsupported, message)
}
