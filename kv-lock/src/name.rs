//! Lock names, and the keys that they stand for.
//!
//! Each namespace is a scope. In it, where `NAME` is the id's length, a dot and the id:
//!
//! | Key | Holds |
//! |---|---|
//! | `held.NAME` | a lock's holder, or a semaphore's limit |
//! | `held.NAME.SLOT` | one holder of a semaphore |
//! | `tail.NAME` | the number of the newest ticket, while anyone waits |
//! | `wait.NAME.NUMBER` | one waiter's ticket |
//! | `long.NAME.MILLIS`, `safe.NAME` | what recovery from a disruption needs |
//!
//! The length keeps one lock's keys from starting like another's.

use kv_core::{Error, Result, Scope, ScopeKind};
use std::fmt;
use std::sync::Arc;
use tracing::{Span, debug_span};

/// The namespace of a lock that names none.
pub const DEFAULT_NAMESPACE: &str = "executions";
/// The longest namespace, in bytes.
pub const MAX_NAMESPACE_BYTES: usize = 200;
/// The longest lock id, in bytes.
pub const MAX_ID_BYTES: usize = 400;

const SCOPE_PREFIX: &str = "kv.lock.";
/// Starts the key of every holder.
pub(crate) const HELD_PREFIX: &str = "held.";

/// A namespace and an id. Each is any text that is not blank, and no character is special.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockName(Arc<Parts>);

#[derive(PartialEq, Eq, Hash)]
struct Parts {
    namespace: String,
    id: String,
    scope: Scope,
    main_key: String,
    tail_key: String,
}

impl LockName {
    /// The lock `id` in `namespace`.
    pub fn new(namespace: &str, id: &str) -> Result<Self> {
        let scope = scope_of(namespace)?;
        check_part("id", id, MAX_ID_BYTES)?;
        Ok(Self(Arc::new(Parts {
            namespace: namespace.to_owned(),
            id: id.to_owned(),
            scope,
            main_key: format!("{HELD_PREFIX}{}.{id}", id.len()),
            tail_key: format!("tail.{}.{id}", id.len()),
        })))
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The span that holds the store requests of one operation on this lock.
    pub(crate) fn span(&self, operation: &'static str) -> Span {
        let (namespace, id) = (self.namespace(), self.id());
        debug_span!(target: "kv_lock", "lock", operation, namespace, id)
    }

    pub(crate) fn scope(&self) -> Scope {
        self.0.scope.clone()
    }

    pub(crate) fn main_key(&self) -> &str {
        &self.0.main_key
    }

    pub(crate) fn tail_key(&self) -> &str {
        &self.0.tail_key
    }

    pub(crate) fn permit_prefix(&self) -> String {
        format!("{}.", self.main_key())
    }

    pub(crate) fn ticket_prefix(&self) -> String {
        format!("wait.{}.{}.", self.id().len(), self.id())
    }

    pub(crate) fn long_ttl_prefix(&self) -> String {
        format!("long.{}.{}.", self.id().len(), self.id())
    }

    pub(crate) fn all_clear_key(&self) -> String {
        format!("safe.{}.{}", self.id().len(), self.id())
    }

    pub(crate) fn key(&self, slot: Slot) -> String {
        match slot {
            Slot::Main => self.main_key().to_owned(),
            Slot::Permit(index) => format!("{}.{index}", self.main_key()),
            Slot::Ticket(number) => format!("{}{number}", self.ticket_prefix()),
        }
    }
}

impl fmt::Display for LockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in namespace {:?}", self.id(), self.namespace())
    }
}

impl fmt::Debug for LockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LockName({:?}, {:?})", self.namespace(), self.id())
    }
}

/// One of a lock's keys that holds a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Slot {
    Main,
    Permit(u32),
    Ticket(i64),
}

impl Slot {
    /// The lock id and slot that `key` stands for, if any.
    pub(crate) fn parse(key: &str) -> Option<(&str, Self)> {
        let (kind, rest) = key.split_once('.')?;
        let (length, rest) = rest.split_once('.')?;
        let (id, rest) = rest.split_at_checked(length.parse().ok()?)?;
        let slot = match (kind, rest.strip_prefix('.')) {
            ("held", None) if rest.is_empty() => Self::Main,
            ("held", Some(index)) => Self::Permit(index.parse().ok()?),
            ("wait", Some(number)) => Self::Ticket(number.parse().ok()?),
            _ => return None,
        };
        Some((id, slot))
    }
}

/// Whether `scope` holds locks. Their records mean nothing in another store, so leave them out of
/// a copy.
pub fn is_lock_scope(scope: &Scope) -> bool {
    namespace_of(scope).is_some()
}

pub(crate) fn namespace_of(scope: &Scope) -> Option<&str> {
    let name = scope.id().filter(|_| scope.kind() == ScopeKind::Namespace);
    name?.strip_prefix(SCOPE_PREFIX)
}

pub(crate) fn scope_of(namespace: &str) -> Result<Scope> {
    check_part("namespace", namespace, MAX_NAMESPACE_BYTES)?;
    Scope::namespace([SCOPE_PREFIX, namespace].concat())
}

fn check_part(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.trim().is_empty() {
        return Err(Error::invalid(format!("a lock's {what} must not be blank")));
    }
    if text.len() > limit {
        return Err(Error::invalid(format!(
            "the lock's {what} has {} bytes; the limit is {limit}",
            text.len()
        )));
    }
    Ok(())
}
