use crate::Result;
use futures::future::{BoxFuture, Either, Ready, ready};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A backend's answer: known at once, which costs no allocation, or a future.
#[must_use = "a reply does nothing unless it is awaited"]
pub struct Reply<'a, T>(pub(crate) ReplyState<'a, T>);

pub(crate) enum ReplyState<'a, T> {
    Ready(Result<T>),
    Later(BoxFuture<'a, Result<T>>),
}

impl<'a, T> Reply<'a, T> {
    /// An answer that is already known.
    #[inline]
    pub fn ready(result: Result<T>) -> Self {
        Self(ReplyState::Ready(result))
    }

    /// An answer that `future` will give.
    pub fn later(future: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        Self(ReplyState::Later(Box::pin(future)))
    }
}

impl<'a, T> IntoFuture for Reply<'a, T> {
    type Output = Result<T>;
    type IntoFuture = ReplyFuture<'a, T>;

    fn into_future(self) -> Self::IntoFuture {
        ReplyFuture(match self.0 {
            ReplyState::Ready(result) => Either::Left(ready(result)),
            ReplyState::Later(future) => Either::Right(future),
        })
    }
}

/// A [`Reply`] that is being awaited.
#[must_use = "a reply does nothing unless it is awaited"]
pub struct ReplyFuture<'a, T>(Either<Ready<Result<T>>, BoxFuture<'a, Result<T>>>);

impl<T> Future for ReplyFuture<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.0).poll(cx)
    }
}

impl<T> fmt::Debug for ReplyFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyFuture").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Reply<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            ReplyState::Ready(_) => "Reply::Ready",
            ReplyState::Later(_) => "Reply::Later",
        })
    }
}
