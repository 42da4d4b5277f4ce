use super::quantile;
use super::stage::runtime;
use anyhow::{Result, anyhow, bail};
use futures::future::{LocalBoxFuture, try_join_all};
use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::task::{LocalSet, spawn_local};

/// A round of latencies has a multiple of this many, so that its p99 is not simply its worst.
const LATENCY_STEP: u64 = 200;
const LATENCY_ROUND: Duration = Duration::from_millis(100);

/// Some operations to run.
#[derive(Clone)]
pub(super) struct Pass {
    pub(super) numbers: Range<u64>,
    /// Reading the clock costs as much as a get in memory, so it gets a pass of its own.
    pub(super) times_each: bool,
}

pub(super) struct Timing {
    pub(super) elapsed: Duration,
    /// In seconds.
    pub(super) latencies: Vec<f64>,
}

type Run<Input, Output> = Box<dyn Fn(Input) -> LocalBoxFuture<'static, Result<Output>>>;

pub(super) enum Kind {
    Operations {
        run: Run<Pass, Timing>,
        /// The fewest that keep every task busy.
        least: u64,
    },
    Figure(Run<(), f64>),
    FigureInChild(Run<(), f64>),
}

/// One contender in a [`Row`](super::Row).
///
/// An operation is given its number, which counts up across rounds. It should pass what it reads to
/// [`std::hint::black_box`], and fail if that is not what it expects.
pub struct Side {
    pub(super) kind: Kind,
    kept: Vec<Box<dyn Any>>,
}

impl Side {
    fn new(kind: Kind) -> Self {
        let kept = Vec::new();
        Self { kind, kept }
    }

    /// Runs `operation` from this many concurrent tasks.
    pub fn operations(tasks: u64, operation: impl AsyncFn(u64) -> Result<()> + 'static) -> Self {
        let operation = Rc::new(operation);
        Self::new(Kind::Operations {
            run: Box::new(move |pass| Box::pin(in_tasks(tasks, operation.clone(), pass))),
            least: if tasks == 1 { 1 } else { 4 * tasks },
        })
    }

    /// Runs `operation` on this many threads, each with a runtime and one task.
    pub fn threads(
        threads: u64,
        operation: impl AsyncFn(u64) -> Result<()> + Sync + 'static,
    ) -> Self {
        Self::new(Kind::Operations {
            run: shared(async move |pass| in_threads(threads, &operation, &pass)),
            least: 1000 * threads,
        })
    }

    /// Each call of `measure` is a round, and gives a figure in the row's [unit](super::Row::unit).
    pub fn figure(measure: impl AsyncFn() -> Result<f64> + 'static) -> Self {
        Self::new(Kind::Figure(shared(async move |()| measure().await)))
    }

    /// Like [`Self::figure`], with each round in a new process, as [`super::resident_bytes`] needs.
    /// That process sets the row up again, so the set-up should leave all work to `measure`.
    pub fn figure_in_child(measure: impl AsyncFn() -> Result<f64> + 'static) -> Self {
        Self::new(Kind::FigureInChild(shared(async move |()| measure().await)))
    }

    /// A fixed figure to compare ours with.
    pub fn limit(figure: f64) -> Self {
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
        let Kind::Operations { run, .. } = &self.kind else {
            bail!("the side has no operations");
        };
        let start = next.replace(next.get() + count);
        let numbers = start..start + count;
        run(Pass {
            numbers,
            times_each,
        })
        .await
    }
}

impl fmt::Debug for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Side").finish_non_exhaustive()
    }
}

fn shared<Input: 'static, Output>(
    run: impl AsyncFn(Input) -> Result<Output> + 'static,
) -> Run<Input, Output> {
    let run = Rc::new(run);
    Box::new(move |input| {
        let run = run.clone();
        Box::pin(async move { run(input).await })
    })
}

/// Runs the operations whose numbers it can take from `next`, and gives their latencies if asked.
async fn work(
    operation: &impl AsyncFn(u64) -> Result<()>,
    next: &Cell<u64>,
    pass: &Pass,
) -> Result<Vec<f64>> {
    let mut latencies = Vec::new();
    while next.get() < pass.numbers.end {
        let number = next.replace(next.get() + 1);
        let started = pass.times_each.then(Instant::now);
        operation(number).await?;
        if let Some(started) = started {
            latencies.push(started.elapsed().as_secs_f64());
        }
    }
    Ok(latencies)
}

async fn in_tasks(
    tasks: u64,
    operation: Rc<impl AsyncFn(u64) -> Result<()> + 'static>,
    pass: Pass,
) -> Result<Timing> {
    let next = Rc::new(Cell::new(pass.numbers.start));
    let started = Instant::now();
    let running = (0..tasks).map(|_| {
        let (operation, next, pass) = (operation.clone(), next.clone(), pass.clone());
        let task = spawn_local(async move { work(&*operation, &next, &pass).await });
        async { task.await? }
    });
    let latencies = try_join_all(running).await?;
    Ok(Timing {
        elapsed: started.elapsed(),
        latencies: latencies.concat(),
    })
}

fn in_threads(
    threads: u64,
    operation: &(impl AsyncFn(u64) -> Result<()> + Sync),
    pass: &Pass,
) -> Result<Timing> {
    let Range { start, end } = pass.numbers;
    let boundary = |thread| start + (end - start) * thread / threads;
    let run_share = |thread| {
        let numbers = boundary(thread)..boundary(thread + 1);
        let (next, pass) = (Cell::new(numbers.start), Pass { numbers, ..*pass });
        LocalSet::new().block_on(&runtime()?, work(operation, &next, &pass))
    };
    let started = Instant::now();
    let latencies = std::thread::scope(|scope| {
        let spawn = |thread| scope.spawn(move || run_share(thread));
        let running: Vec<_> = (0..threads).map(spawn).collect();
        let joined = running.into_iter().map(|thread| thread.join());
        let joined = joined.map(|it| it.map_err(|_| anyhow!("a thread panicked"))?);
        joined.collect::<Result<Vec<_>>>()
    })?;
    Ok(Timing {
        elapsed: started.elapsed(),
        latencies: latencies.concat(),
    })
}
