use super::flight::{Access, Flight, Label};
use crate::backend::Reply;
use crate::limits::check_key;
use crate::{Entry, Result, ScopedStore};
use std::pin::Pin;
use std::task::{Context, Poll};

/// A read of one key. See [`ScopedStore::get`].
#[derive(Debug)]
#[must_use = "a request does nothing unless it is awaited"]
pub struct Get<'a> {
    scoped: &'a ScopedStore,
    key: &'a str,
    flight: Flight<'a, Option<Entry>>,
}

impl<'a> Get<'a> {
    #[inline]
    pub(crate) fn new(scoped: &'a ScopedStore, key: &'a str) -> Self {
        let flight = Flight::new();
        Self {
            scoped,
            key,
            flight,
        }
    }
}

impl Future for Get<'_> {
    type Output = Result<Option<Entry>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { scoped, key, .. } = *self;
        let label = Label {
            scoped,
            operation: "get",
            key,
            access: Access::Read,
        };
        self.flight.poll(cx, label, || match check_key(key) {
            Ok(()) => scoped.store().backend().get(scoped.scope(), key),
            Err(error) => Reply::ready(Err(error)),
        })
    }
}
