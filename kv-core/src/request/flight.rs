use crate::ScopedStore;
use crate::backend::{Reply, ReplyState};
use crate::meter::Timing;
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
pub(crate) enum Risk {
    Read,
    Write,
}

/// Gives up on a backend that has not answered in time.
pub(crate) async fn within<T>(
    timeout: Duration,
    risk: Risk,
    timing: Timing,
    reply: Reply<'_, T>,
) -> Result<T> {
    let answer = match reply.0 {
        ReplyState::Ready(result) => Ok(result),
        ReplyState::Later(future) => tokio::time::timeout(timeout, future).await,
    };
    let result = answer.unwrap_or_else(|_| {
        let silence = format!("the store did not answer within {timeout:?}");
        Err(match risk {
            Risk::Read => Error::new(ErrorKind::Unavailable, silence),
            Risk::Write => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("{silence}; the write may or may not have been applied"),
            ),
        })
    });
    timing.end(result.as_ref().err());
    result
}

#[cold]
#[inline(never)]
fn span(scoped: &ScopedStore, operation: &'static str, key: &str) -> Span {
    tracing::debug_span!(
        target: "kv_core",
        "request",
        operation,
        bucket = %scoped.store().bucket(),
        scope = ?scoped.scope(),
        key,
    )
}

/// Whether a request must go the slower way, inside a span.
#[inline]
pub(super) fn is_traced() -> bool {
    Level::DEBUG <= STATIC_MAX_LEVEL
        && Level::DEBUG <= LevelFilter::current()
        && is_our_target_traced()
}

#[inline(never)]
fn is_our_target_traced() -> bool {
    tracing::span_enabled!(target: "kv_core", Level::DEBUG)
}

/// Without this, a tight loop over ready replies would starve tasks such as lock renewal.
///
/// The yields are a sixth of a loop of gets in memory. At a lower price, though, a writer would
/// outrun a watch on its thread.
#[inline]
pub(super) fn spend_budget(cx: &mut Context<'_>) -> Poll<()> {
    ready!(coop::poll_proceed(cx)).made_progress();
    Poll::Ready(())
}

/// A request that the backend did not answer at once. One that it does answer at once never gets
/// here, and so costs no allocation and no timer.
pub(super) struct Flight<'a, T>(BoxFuture<'a, Result<T>>);

impl<'a, T: Send + 'a> Flight<'a, T> {
    #[inline(never)]
    pub(super) fn new(
        scoped: &ScopedStore,
        risk: Risk,
        timing: Timing,
        future: BoxFuture<'a, Result<T>>,
    ) -> Self {
        let timeout = scoped.store().options().get_timeout();
        Self(Box::pin(within(
            timeout,
            risk,
            timing,
            Reply(ReplyState::Later(future)),
        )))
    }

    #[inline(never)]
    pub(super) fn traced(
        scoped: &ScopedStore,
        risk: Risk,
        timing: Timing,
        key: &str,
        send: impl FnOnce() -> Reply<'a, T>,
    ) -> Self {
        let span = span(scoped, timing.operation.name, key);
        let timeout = scoped.store().options().get_timeout();
        Self(Box::pin(
            within(timeout, risk, timing, span.in_scope(send)).instrument(span),
        ))
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(cx)
    }
}

impl<T> fmt::Debug for Flight<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Flight")
    }
}
