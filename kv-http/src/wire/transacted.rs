//! The reply to a transaction.

use super::transaction::Op;
use super::{Counted, Deleted, Numbers, Put, Read, Touched, Transaction};
use kv_core::{Conditional, Entry, Written};
use serde::Serialize;

/// What came of a transaction: `reads` and `writes` if it was applied, and otherwise the keys whose
/// checks `failed`.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Transacted {
    applied: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reads: Option<Vec<Read>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writes: Option<Vec<Wrote>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed: Option<Vec<Read>>,
}

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(untagged)]
enum Wrote {
    Put(Put),
    Deleted(Deleted),
    Counted(Counted),
    Touched(Touched),
}

impl Transacted {
    /// `request` had this result.
    pub fn new(request: &Transaction, result: &kv_core::Transacted, numbers: Numbers) -> Self {
        let read = |(key, entry): &(String, Option<Entry>)| Read::new(key, entry.as_ref(), numbers);
        let (reads, writes, failed) = match result {
            kv_core::Transacted::Applied(applied) => {
                let writes = request.writes.iter().zip(&applied.writes);
                let writes = writes.map(|(write, written)| Wrote::new(write.op, written, numbers));
                let reads = applied.reads.iter().map(read);
                (Some(reads.collect()), Some(writes.collect()), None)
            }
            kv_core::Transacted::Rejected(rejected) => {
                (None, None, Some(rejected.failed.iter().map(read).collect()))
            }
        };
        Self {
            applied: result.is_applied(),
            reads,
            writes,
            failed,
        }
    }
}

impl Wrote {
    fn new(op: Op, written: &Written, numbers: Numbers) -> Self {
        let key = &written.key;
        match (op, written.revision, written.count) {
            (_, Some(at), Some(count)) => Self::Counted(Counted::new(key, count, at, numbers)),
            (Op::Put, Some(at), _) => Self::Put(Put::new(key, &Conditional::Applied(at), numbers)),
            (Op::Delete, at, _) => Self::Deleted(Deleted::new(key, at.is_some())),
            (_, at, _) => Self::Touched(Touched::new(key, at.is_some())),
        }
    }
}
