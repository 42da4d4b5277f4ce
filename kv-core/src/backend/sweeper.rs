use futures::future::BoxFuture;
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

/// Calls a sweep whenever one is due, in a task that sleeps in between and ends on drop.
pub struct Sweeper(Arc<Shared>);

struct Shared {
    sweep: Box<dyn Fn() -> BoxFuture<'static, Option<Instant>> + Send + Sync>,
    alarm: Mutex<Alarm>,
    moved: Notify,
}

#[derive(Default)]
struct Alarm {
    due: Option<Instant>,
    task: Option<AbortHandle>,
}

impl Sweeper {
    /// `sweep` does a bounded amount of work, and tells when it is next due. It should hold the
    /// sweeper's owner weakly. Nothing runs before the first [`Self::expect`].
    pub fn new<Sweeping>(sweep: impl Fn() -> Sweeping + Send + Sync + 'static) -> Self
    where
        Sweeping: Future<Output = Option<Instant>> + Send + 'static,
    {
        Self(Arc::new(Shared {
            sweep: Box::new(move || Box::pin(sweep())),
            alarm: Mutex::default(),
            moved: Notify::new(),
        }))
    }

    /// Sees to it that a sweep starts by `due`, or right after the one that is under way.
    pub fn expect(&self, due: Instant) {
        let mut alarm = self.0.alarm.lock();
        if alarm.advance(due) {
            self.0.moved.notify_one();
        }
        self.keep_running(alarm);
    }

    /// Moves the task to the current runtime, if the one that it ran on has shut down.
    pub fn revive(&self) {
        self.keep_running(self.0.alarm.lock());
    }

    fn keep_running(&self, mut alarm: parking_lot::MutexGuard<'_, Alarm>) {
        let is_needed = match &alarm.task {
            Some(task) => task.is_finished(),
            None => alarm.due.is_some(),
        };
        if is_needed && let Ok(runtime) = Handle::try_current() {
            if alarm.task.is_some() {
                // The old task may have been cut off in a sweep, and so not said when the next is.
                alarm.advance(Instant::now());
            }
            alarm.task = Some(runtime.spawn(self.0.clone().run()).abort_handle());
        }
    }
}

impl Alarm {
    fn advance(&mut self, due: Instant) -> bool {
        let is_sooner = self.due.is_none_or(|set| due < set);
        if is_sooner {
            self.due = Some(due);
        }
        is_sooner
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        loop {
            let (passed, coming) = {
                let due = &mut self.alarm.lock().due;
                (due.take_if(|due| *due <= Instant::now()), *due)
            };
            match (passed, coming) {
                (Some(_), _) => {
                    if let Some(next) = (self.sweep)().await {
                        self.alarm.lock().advance(next);
                    }
                    tokio::task::yield_now().await;
                }
                (None, Some(due)) => drop(timeout_at(due, self.moved.notified()).await),
                (None, None) => self.moved.notified().await,
            }
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let task = self.0.alarm.lock().task.take();
        if let Some(task) = task {
            task.abort();
        }
    }
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweeper").finish_non_exhaustive()
    }
}
