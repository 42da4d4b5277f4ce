//! A task that is spawned only once its time has come.
//!
//! Most locks are released before their keeper has anything to do. Spawning it at once would wake
//! another thread for each grant and each release, and cost a fifth of their rate on Redis.

use futures::FutureExt;
use futures::future::BoxFuture;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Dropping it before its time cancels the task. Afterwards only [`Self::abort`] does.
pub(super) struct Later {
    starter: Arc<Starter>,
    _alarm: Pin<Box<Sleep>>,
}

/// What the alarm wakes.
struct Starter(Mutex<Stage>);

enum Stage {
    Waiting(Handle, BoxFuture<'static, ()>),
    Started(AbortHandle),
    Aborted,
}

impl Later {
    /// Runs `work` on the current runtime, from `start` on.
    pub(super) fn spawn(start: Instant, work: impl Future<Output = ()> + Send + 'static) -> Self {
        let waiting = Stage::Waiting(Handle::current(), work.boxed());
        let starter = Arc::new(Starter(Mutex::new(waiting)));
        let (mut alarm, waker) = (Box::pin(sleep_until(start)), Waker::from(starter.clone()));
        // It is polled only once, and would set no timer if the caller's budget were spent.
        let mut setting = unconstrained(&mut alarm);
        if (setting.poll_unpin(&mut Context::from_waker(&waker))).is_ready() {
            waker.wake();
        }
        Self {
            starter,
            _alarm: alarm,
        }
    }

    pub(super) fn abort(&self) {
        let stage = std::mem::replace(&mut *self.starter.stage(), Stage::Aborted);
        if let Stage::Started(task) = stage {
            task.abort();
        }
    }
}

impl Starter {
    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Wake for Starter {
    fn wake(self: Arc<Self>) {
        let mut stage = self.stage();
        *stage = match std::mem::replace(&mut *stage, Stage::Aborted) {
            Stage::Waiting(runtime, work) => Stage::Started(runtime.spawn(work).abort_handle()),
            other => other,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;
    use tokio::sync::oneshot::{Receiver, channel};
    use tokio::task::coop::consume_budget;
    use tokio::time::sleep;

    const SECOND: Duration = Duration::from_secs(1);

    /// A task that works for a second, and then tells when it began.
    fn work_from(start: Instant) -> (Later, Receiver<Instant>) {
        let (tell, told) = channel();
        let work = async move {
            let began = Instant::now();
            sleep(SECOND).await;
            tell.send(began).unwrap();
        };
        (Later::spawn(start, work), told)
    }

    #[tokio::test(start_paused = true)]
    async fn there_is_no_task_until_its_time() {
        for wait in [SECOND, Duration::ZERO] {
            let start = Instant::now() + wait;
            let (_later, began) = work_from(start);
            let tasks = Handle::current().metrics().num_alive_tasks();
            assert!(wait.is_zero() || tasks == 0);
            assert_eq!(began.await, Ok(start));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_timer_is_set_though_the_caller_has_spent_its_budget() {
        while consume_budget().now_or_never().is_some() {}
        let start = Instant::now() + SECOND;
        let (_later, began) = work_from(start);
        assert_eq!(began.await, Ok(start));
    }

    #[tokio::test(start_paused = true)]
    async fn it_can_be_aborted_before_and_after_its_start() {
        for wait in [SECOND / 2, SECOND * 3 / 2] {
            let (later, began) = work_from(Instant::now() + SECOND);
            sleep(wait).await;
            later.abort();
            assert!(began.await.is_err());
        }
    }
}
