use crate::ScopedStore;
use crate::backend::{Reply, ReplyState};
use crate::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use std::fmt;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::task::coop;
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::{Instrument, Level, Span};

/// Whether a request that got no answer may have changed anything.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Gives up on a backend that has not answered in time.
pub(crate) async fn within<T>(timeout: Duration, access: Access, reply: Reply<'_, T>) -> Result<T> {
    let future = match reply.0 {
        ReplyState::Ready(result) => return result,
        ReplyState::Later(future) => future,
    };
    let answer = tokio::time::timeout(timeout, future).await;
    answer.unwrap_or_else(|_| {
        let silence = format!("the store did not answer within {timeout:?}");
        Err(match access {
            Access::Read => Error::new(ErrorKind::Unavailable, silence),
            Access::Write => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("{silence}; the write may or may not have been applied"),
            ),
        })
    })
}

/// What a request is, for its span and its timeout.
pub(super) struct Label<'a> {
    pub(super) scoped: &'a ScopedStore,
    pub(super) operation: &'static str,
    pub(super) key: &'a str,
    pub(super) access: Access,
}

impl Label<'_> {
    #[cold]
    fn span(&self) -> Span {
        tracing::debug_span!(
            target: "kv_core",
            "request",
            operation = self.operation,
            bucket = %self.scoped.store().bucket(),
            scope = ?self.scoped.scope(),
            key = self.key,
        )
    }
}

/// Drives one request on one key. A backend that answers at once costs no allocation and no timer.
pub(super) struct Flight<'a, T>(Option<BoxFuture<'a, Result<T>>>);

impl<'a, T: Send + 'a> Flight<'a, T> {
    #[inline]
    pub(super) fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        label: Label<'_>,
        send: impl FnOnce() -> Reply<'a, T>,
    ) -> Poll<Result<T>> {
        if let Some(future) = &mut self.0 {
            return future.as_mut().poll(cx);
        }
        // Without this, a tight loop over ready replies would starve tasks such as lock renewal.
        ready!(coop::poll_proceed(cx)).made_progress();
        if Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current() {
            let span = label.span();
            let reply = span.in_scope(send);
            return self.launch(cx, &label, reply, span);
        }
        match send().0 {
            ReplyState::Ready(result) => Poll::Ready(result),
            later => self.launch(cx, &label, Reply(later), Span::none()),
        }
    }

    #[inline(never)]
    fn launch(
        &mut self,
        cx: &mut Context<'_>,
        label: &Label<'_>,
        reply: Reply<'a, T>,
        span: Span,
    ) -> Poll<Result<T>> {
        let timeout = label.scoped.store().options().get_timeout();
        let future = within(timeout, label.access, reply).instrument(span);
        self.0.insert(Box::pin(future)).as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Flight<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Sent" } else { "Idle" })
    }
}
