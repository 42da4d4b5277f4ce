//! What a backend must know of the cursors that kv-events keeps in the store.
//!
//! A write in their scope makes no event, so that saving a place in the history never uses the
//! history up. Trimming spares the events after each one's cursor, within
//! [`HistoryLimits::held`](crate::HistoryLimits::held). A checkpoint that has lagged holds nothing.

use crate::{Cursor, Scope, ScopeKind};

/// The [namespace](Scope::namespace) that holds the checkpoints, each under its name.
pub const NAMESPACE: &str = "kv.checkpoints";

/// The checkpoints' scope.
pub fn scope() -> Scope {
    Scope::of_valid(ScopeKind::Namespace, NAMESPACE)
}

/// Whether `scope` is the checkpoints' scope.
#[inline]
pub fn is_scope(scope: &Scope) -> bool {
    scope.kind() == ScopeKind::Namespace && scope.id() == Some(NAMESPACE)
}

/// The cursor in a checkpoint's value, which is `k1 WRITER CURSOR` or `k2 WRITER CURSOR FILTER`.
pub fn cursor(value: &[u8]) -> Option<Cursor> {
    let mut fields = str::from_utf8(value).ok()?.split(' ');
    let is_known = matches!(fields.next()?, "k1" | "k2");
    fields.nth(1).filter(|_| is_known)?.parse().ok()
}
