use futures::FutureExt;
use futures::future::BoxFuture;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs a future in its caller's task and, if it is dropped midway, hands the rest on to be spawned.
#[must_use = "dropping it hands the future on"]
pub struct RunToEnd<T, Spawn: FnOnce(BoxFuture<'static, T>)>(
    Option<(BoxFuture<'static, T>, Spawn)>,
);

impl<T, Spawn: FnOnce(BoxFuture<'static, T>)> RunToEnd<T, Spawn> {
    /// `spawn` is called only if `future` has not ended when this is dropped.
    pub fn new(future: impl Future<Output = T> + Send + 'static, spawn: Spawn) -> Self {
        Self(Some((future.boxed(), spawn)))
    }
}

impl<T, Spawn: FnOnce(BoxFuture<'static, T>) + Unpin> Future for RunToEnd<T, Spawn> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // Taken out while it runs, so that a future that has panicked is not resumed on drop.
        let Some((mut future, spawn)) = self.0.take() else {
            return Poll::Pending;
        };
        let polled = future.poll_unpin(cx);
        if polled.is_pending() {
            self.0 = Some((future, spawn));
        }
        polled
    }
}

impl<T, Spawn: FnOnce(BoxFuture<'static, T>)> Drop for RunToEnd<T, Spawn> {
    fn drop(&mut self) {
        if let Some((future, spawn)) = self.0.take() {
            spawn(future);
        }
    }
}

impl<T, Spawn: FnOnce(BoxFuture<'static, T>)> fmt::Debug for RunToEnd<T, Spawn> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RunToEnd")
    }
}
