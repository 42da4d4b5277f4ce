use super::flight::{Flight, Risk, is_traced, spend_budget};
use super::kind::{self, If, Kind, TakesRevision, TakesTtl};
use crate::backend::{Action, Committed, Condition, ReplyState, Transaction, TtlRule, Write};
use crate::limits::check_deadline;
use crate::meter::Timing;
use crate::{Error, ErrorKind, Result, Revision, ScopedStore, Timestamp, Ttl};
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

pub(crate) fn deadline_rule(deadline: Timestamp) -> Result<TtlRule> {
    check_deadline(deadline).map(|()| TtlRule::At(deadline))
}

/// See [`ScopedStore::put`].
pub type Put<'a> = WriteRequest<'a, kind::Put>;
/// See [`ScopedStore::increment`].
pub type Increment<'a> = WriteRequest<'a, kind::Increment>;
/// See [`ScopedStore::touch`].
pub type Touch<'a> = WriteRequest<'a, kind::Touch>;
/// See [`ScopedStore::delete`].
pub type Delete<'a> = WriteRequest<'a, kind::Delete>;

/// A write to one key. Of several TTL setters, the last one counts.
#[must_use = "a request does nothing unless it is awaited"]
pub struct WriteRequest<'a, K> {
    scoped: &'a ScopedStore,
    key: &'a str,
    /// Holds a setter's error until the request is awaited, and nothing once it is sent.
    write: Option<Result<Write<'a>>>,
    flight: Option<Flight<'a, Committed>>,
    kind: PhantomData<fn() -> K>,
}

impl<'a, K> WriteRequest<'a, K> {
    #[inline]
    pub(crate) fn new(scoped: &'a ScopedStore, key: &'a str, write: Write<'a>) -> Self {
        Self {
            scoped,
            key,
            write: Some(Ok(write)),
            flight: None,
            kind: PhantomData,
        }
    }

    pub(crate) fn refuse(mut self, error: Error) -> Self {
        self.write = Some(Err(error));
        self
    }

    #[inline]
    fn edit<Next>(mut self, edit: impl FnOnce(&mut Write<'a>)) -> WriteRequest<'a, Next> {
        if let Some(Ok(write)) = &mut self.write {
            edit(write);
        }
        WriteRequest {
            scoped: self.scoped,
            key: self.key,
            write: self.write,
            flight: self.flight,
            kind: PhantomData,
        }
    }
}

impl<K: TakesTtl> WriteRequest<'_, K> {
    /// Expires the entry this long after the write, rounded up to a millisecond.
    #[inline]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.rule(Ttl::new(ttl).map(TtlRule::After))
    }

    /// Sets a TTL if the write creates the entry, and otherwise keeps its deadline. On a counter,
    /// that makes a fixed window.
    pub fn ttl_if_new(self, ttl: Duration) -> Self {
        self.rule(Ttl::new(ttl).map(TtlRule::AfterIfNew))
    }

    /// Keeps the entry's deadline, if it has one.
    pub fn keep_ttl(self) -> Self {
        self.rule(Ok(TtlRule::Keep))
    }

    /// Clears the entry's deadline.
    pub fn no_ttl(self) -> Self {
        self.rule(Ok(TtlRule::None))
    }

    /// Expires the entry at this time on the store's clock, or at once if that has passed. It must
    /// lie between 1970 and 2170.
    pub fn expires_at(self, deadline: Timestamp) -> Self {
        self.rule(deadline_rule(deadline))
    }

    #[inline]
    pub(crate) fn rule(self, rule: Result<TtlRule>) -> Self {
        match rule {
            Ok(rule) => self.edit(|write| write.ttl = rule),
            Err(error) => self.refuse(error),
        }
    }
}

impl<'a, K: TakesRevision> WriteRequest<'a, K> {
    /// Writes only if the key exists at this revision. The result is a
    /// [`Conditional`](crate::Conditional).
    pub fn if_revision(self, revision: Revision) -> WriteRequest<'a, If<K>> {
        self.edit(|write| write.condition = Condition::Revision(revision))
    }
}

impl<'a> Put<'a> {
    /// Writes only if the key is absent. The result is a [`Conditional`](crate::Conditional).
    pub fn if_absent(self) -> WriteRequest<'a, If<kind::Put>> {
        self.edit(|write| write.condition = Condition::Absent)
    }

    /// Writes only if the key is as a read saw it: at this revision or, for `None`, absent.
    pub fn if_unchanged(self, seen: Option<Revision>) -> WriteRequest<'a, If<kind::Put>> {
        self.edit(|write| write.condition = Condition::unchanged(seen))
    }
}

impl<'a> Increment<'a> {
    /// Adds `amount`, which may be negative, in place of 1.
    pub fn by(self, amount: i64) -> Self {
        self.edit(|write| write.action = Action::Add(amount))
    }

    /// Gives the write's revision beside the count.
    pub fn with_revision(self) -> WriteRequest<'a, kind::IncrementWithRevision> {
        self.edit(|_| {})
    }
}

impl<K> WriteRequest<'_, K> {
    #[inline]
    fn poll_commit(&mut self, cx: &mut Context<'_>) -> Poll<Result<Committed>> {
        if let Some(flight) = &mut self.flight {
            return flight.poll(cx);
        }
        ready!(spend_budget(cx));
        let Self { scoped, key, .. } = *self;
        let sent_before = || Err(Error::invalid("the request was awaited twice"));
        let write = self.write.take().unwrap_or_else(sent_before)?;
        scoped.check_write(key, write.action.value())?;
        let timing = Timing::start(write.action.operation());
        let transaction = Transaction::of(key, write);
        let send = move || scoped.store().backend().commit(scoped.scope(), transaction);
        let flight = if is_traced() {
            Flight::traced(scoped, Risk::Write, timing, key, send)
        } else {
            match send().0 {
                ReplyState::Ready(result) => {
                    timing.end(result.as_ref().err());
                    return Poll::Ready(result);
                }
                ReplyState::Later(future) => Flight::new(scoped, Risk::Write, timing, future),
            }
        };
        self.flight.insert(flight).poll(cx)
    }
}

impl<K: Kind> Future for WriteRequest<'_, K> {
    type Output = Result<K::Output>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(self.poll_commit(cx))?.into_outcome();
        Poll::Ready(K::output(outcome).ok_or_else(|| {
            Error::new(
                ErrorKind::Other,
                "the backend's answer does not fit the write",
            )
        }))
    }
}

impl<K> fmt::Debug for WriteRequest<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteRequest")
            .field("scope", self.scoped.scope())
            .field("key", &self.key)
            .field("flight", &self.flight)
            .finish_non_exhaustive()
    }
}
