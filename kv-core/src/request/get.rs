use super::flight::{Flight, Risk, is_traced, spend_budget};
use crate::backend::ReplyState;
use crate::limits::check_key;
use crate::meter::{self, Timing};
use crate::{Entry, Result, ScopedStore};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// A read of one key. See [`ScopedStore::get`].
#[derive(Debug)]
#[must_use = "a request does nothing unless it is awaited"]
pub struct Get<'a> {
    scoped: &'a ScopedStore,
    key: &'a str,
    flight: Option<Flight<'a, Option<Entry>>>,
}

impl<'a> Get<'a> {
    #[inline]
    pub(crate) fn new(scoped: &'a ScopedStore, key: &'a str) -> Self {
        Self {
            scoped,
            key,
            flight: None,
        }
    }
}

impl Future for Get<'_> {
    type Output = Result<Option<Entry>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(flight) = &mut self.flight {
            return flight.poll(cx);
        }
        ready!(spend_budget(cx));
        let Self { scoped, key, .. } = *self;
        check_key(key)?;
        let timing = Timing::start(&meter::GET);
        let send = move || scoped.store().backend().get(scoped.scope(), key);
        let flight = if is_traced() {
            Flight::traced(scoped, Risk::Read, timing, key, send)
        } else {
            match send().0 {
                ReplyState::Ready(result) => {
                    timing.end(result.as_ref().err());
                    return Poll::Ready(result);
                }
                ReplyState::Later(future) => Flight::new(scoped, Risk::Read, timing, future),
            }
        };
        self.flight.insert(flight).poll(cx)
    }
}
