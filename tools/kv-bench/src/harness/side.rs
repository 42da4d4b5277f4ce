use super::quantile;
use anyhow::{Result, bail};
use futures::future::{LocalBoxFuture, try_join_all};
use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;

/// A round of latencies has a multiple of this many, so that its p99 is not simply its worst.
const LATENCY_STEP: u64 = 200;
const LATENCY_ROUND: Duration = Duration::from_millis(100);

/// A side that runs an async closure from this many spawned tasks.
///
/// The closure is given the operation's number, which counts up across rounds. It should pass what it
/// reads to [`std::hint::black_box`], and fail if that is not what it expects. This is a macro because
/// no bound can say that an async closure's future is `Send`.
macro_rules! operations {
    ($tasks:expr, $operation:expr) => {{
        let operation = std::sync::Arc::new($crate::harness::typed($operation));
        $crate::harness::Side::in_tasks($tasks, move |pass| {
            let operation = operation.clone();
            tokio::spawn(async move {
                let mut latencies = Vec::new();
                while let Some(numbers) = pass.take() {
                    for number in numbers {
                        let started = pass.times_each.then(std::time::Instant::now);
                        operation(number).await?;
                        if let Some(started) = started {
                            latencies.push(started.elapsed().as_secs_f64());
                        }
                    }
                }
                Ok(latencies)
            })
        })
    }};
}
pub(crate) use operations;

/// Tells the compiler what an operation takes and gives.
pub(crate) fn typed<F: AsyncFn(u64) -> Result<()>>(operation: F) -> F {
    operation
}

/// Some operations, for tasks to share.
pub(crate) struct Pass {
    next: AtomicU64,
    end: u64,
    /// How many a task takes at once, so that threads do not fight over `next`.
    stride: u64,
    /// Reading the clock costs as much as a get in memory, so it gets a pass of its own.
    pub(crate) times_each: bool,
}

impl Pass {
    pub(crate) fn take(&self) -> Option<Range<u64>> {
        let start = self.next.fetch_add(self.stride, Ordering::Relaxed);
        (start < self.end).then(|| start..self.end.min(start + self.stride))
    }
}

pub(super) struct Timing {
    pub(super) elapsed: Duration,
    /// In seconds.
    pub(super) latencies: Vec<f64>,
}

type Measure = Box<dyn Fn() -> LocalBoxFuture<'static, Result<f64>>>;
type Task = JoinHandle<Result<Vec<f64>>>;

pub(super) enum Kind {
    Operations {
        spawn: Box<dyn Fn(Arc<Pass>) -> Task>,
        tasks: u64,
    },
    Figure(Measure),
    FigureInChild(Measure),
}

/// One contender in a [`Row`](super::Row).
pub struct Side {
    pub(super) kind: Kind,
    kept: Vec<Box<dyn Any>>,
}

impl Side {
    fn new(kind: Kind) -> Self {
        let kept = Vec::new();
        Self { kind, kept }
    }

    /// See [`operations`].
    pub(crate) fn in_tasks(tasks: u64, spawn: impl Fn(Arc<Pass>) -> Task + 'static) -> Self {
        let spawn = Box::new(spawn);
        Self::new(Kind::Operations { spawn, tasks })
    }

    /// Each call of `measure` is a round, and gives a figure in the row's [unit](super::Row::unit).
    pub fn figure(measure: impl AsyncFn() -> Result<f64> + 'static) -> Self {
        Self::new(Kind::Figure(boxed(measure)))
    }

    /// Like [`Self::figure`], with each round in a new process, as [`super::resident_bytes`] needs.
    /// That process sets the row up again, so the set-up should leave all work to `measure`.
    pub fn figure_in_child(measure: impl AsyncFn() -> Result<f64> + 'static) -> Self {
        Self::new(Kind::FigureInChild(boxed(measure)))
    }

    /// A figure that is known already, such as a limit to compare ours with.
    pub fn fixed(figure: f64) -> Self {
        Self::figure(async move || Ok(figure))
    }

    /// Keeps a server or a folder until this side is gone.
    #[must_use]
    pub fn keeping(mut self, resource: impl Any) -> Self {
        self.kept.push(Box::new(resource));
        self
    }

    /// For each fraction, a side whose figure is that quantile of this side's latency.
    pub(super) fn latencies<const N: usize>(self, fractions: [f64; N]) -> [Self; N] {
        let shared = Rc::new((self, Cell::new(0)));
        fractions.map(|fraction| {
            let shared = shared.clone();
            Self::figure(async move || {
                let (side, next) = &*shared;
                let (mut latencies, started) = (Vec::new(), Instant::now());
                while started.elapsed() < LATENCY_ROUND {
                    latencies.extend(side.run(next, LATENCY_STEP, true).await?.latencies);
                }
                Ok(quantile(&latencies, fraction))
            })
        })
    }

    /// Runs this many operations, numbered from `next`.
    pub(super) async fn run(
        &self,
        next: &Cell<u64>,
        count: u64,
        times_each: bool,
    ) -> Result<Timing> {
        let Kind::Operations { spawn, tasks } = &self.kind else {
            bail!("the side has no operations");
        };
        let start = next.replace(next.get() + count);
        let pass = Arc::new(Pass {
            next: start.into(),
            end: start + count,
            stride: (count / tasks / 1000).max(1),
            times_each,
        });
        let started = Instant::now();
        let running = (0..*tasks).map(|_| spawn(pass.clone()));
        let latencies = try_join_all(running.map(async |task| task.await?)).await?;
        Ok(Timing {
            elapsed: started.elapsed(),
            latencies: latencies.concat(),
        })
    }
}

impl fmt::Debug for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Side").finish_non_exhaustive()
    }
}

fn boxed(measure: impl AsyncFn() -> Result<f64> + 'static) -> Measure {
    let measure = Rc::new(measure);
    Box::new(move || {
        let measure = measure.clone();
        Box::pin(async move { measure().await })
    })
}
