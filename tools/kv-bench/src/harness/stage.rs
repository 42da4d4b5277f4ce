use super::side::{Kind, Timing};
use super::{Measurement, Row, Sample, Side, child, quantile};
use anyhow::{Result, bail, ensure};
use std::any::Any;
use std::cell::Cell;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

const MOST_LATENCIES: u64 = 200_000;

pub(super) fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// One of a row's two sides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Through the public `Store` API.
    Ours,
    /// What it is compared with.
    Peer,
}

impl Role {
    /// Ours, then the peer.
    pub const BOTH: [Self; 2] = [Self::Ours, Self::Peer];

    /// The name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "ours",
            Self::Peer => "peer",
        }
    }
}

/// A row that has been set up.
#[derive(Debug)]
pub struct Stage {
    row: Row,
    /// Each with the number of its next operation.
    sides: Vec<(Side, Cell<u64>)>,
    tasks: LocalSet,
    runtime: Runtime,
    _kept: Vec<Box<dyn Any>>,
}

impl Stage {
    /// Runs the row's set-up.
    pub fn new(row: &Row) -> Result<Self> {
        let (tasks, runtime) = (LocalSet::new(), runtime()?);
        let sides = tasks.block_on(&runtime, (row.set_up)())?;
        Ok(Self {
            row: row.clone(),
            sides: vec![(sides.ours, Cell::new(0)), (sides.peer, Cell::new(0))],
            tasks,
            runtime,
            _kept: sides.kept,
        })
    }

    /// Runs both sides in turn, round after round, changing which goes first.
    pub fn measure(&self) -> Result<Measurement> {
        let sizes = [self.round_size(Role::Ours)?, self.round_size(Role::Peer)?];
        let mut samples = [Sample::default(), Sample::default()];
        let mut order = Role::BOTH;
        for _ in 0..self.row.rounds {
            for role in order {
                let figure = match sizes[role as usize] {
                    Some(count) => count as f64 / self.time(role, count)?.as_secs_f64(),
                    None => self.figure(role)?,
                };
                let name = role.name();
                ensure!(
                    figure.is_finite() && figure > 0.0,
                    "{name} measured {figure}"
                );
                samples[role as usize].figures.push(figure);
            }
            order.reverse();
        }
        for role in Role::BOTH {
            if let Some(count) = sizes[role as usize] {
                let latencies = self.run(role, count.min(MOST_LATENCIES), true)?.latencies;
                samples[role as usize].p99 = Some(quantile(&latencies, 0.99));
            }
        }
        let (row, [ours, peer]) = (self.row.clone(), samples);
        Ok(Measurement { row, ours, peer })
    }

    /// How long a side takes for this many operations.
    pub fn time(&self, role: Role, count: u64) -> Result<Duration> {
        match self.kind(role) {
            Kind::Operations { .. } => Ok(self.run(role, count, false)?.elapsed),
            _ => Ok(Duration::from_secs_f64(count as f64 / self.figure(role)?)),
        }
    }

    pub(super) fn figure_in_this_process(&self, role: Role) -> Result<f64> {
        let (Kind::Figure(measure) | Kind::FigureInChild(measure)) = self.kind(role) else {
            bail!("the side measures no figure of its own");
        };
        self.tasks.block_on(&self.runtime, measure(()))
    }

    fn figure(&self, role: Role) -> Result<f64> {
        match self.kind(role) {
            Kind::FigureInChild(_) => child::measure(&self.row, role),
            _ => self.figure_in_this_process(role),
        }
    }

    /// Warms a side up, and finds how many of its operations fill a round.
    fn round_size(&self, role: Role) -> Result<Option<u64>> {
        let &Kind::Operations { least, .. } = self.kind(role) else {
            return Ok(None);
        };
        let (round, mut count) = (self.row.round, least);
        loop {
            let elapsed = self.time(role, count)?;
            if elapsed > round / 2 {
                let fitting = (count as f64 * round.div_duration_f64(elapsed)) as u64;
                return Ok(Some(fitting.max(least)));
            }
            count *= 2;
        }
    }

    fn run(&self, role: Role, count: u64, times_each: bool) -> Result<Timing> {
        let (side, next) = &self.sides[role as usize];
        let running = side.run(next, count, times_each);
        self.tasks.block_on(&self.runtime, running)
    }

    fn kind(&self, role: Role) -> &Kind {
        &self.sides[role as usize].0.kind
    }
}

impl Drop for Stage {
    /// Some drivers spawn a task when they are dropped.
    fn drop(&mut self) {
        let _in_runtime = self.runtime.enter();
        self.sides.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::{Sides, Unit};
    use std::cell::RefCell;
    use std::rc::Rc;

    fn stage(sides: impl Fn() -> Sides + 'static) -> Stage {
        let row = Row::new("row", "", "", async move || Ok(sides()));
        Stage::new(&row.unit(Unit::Seconds).rounds(3)).unwrap()
    }

    #[test]
    fn rounds_interleave_and_a_shorter_wait_is_a_higher_ratio() {
        let turns = Rc::new(RefCell::new(String::new()));
        let seen = turns.clone();
        let side = move |name, figures: [f64; 3]| {
            let turns = turns.clone();
            Side::figure(async move || {
                turns.borrow_mut().push(name);
                Ok(figures[turns.borrow().matches(name).count() - 1])
            })
        };
        let sides = move || Sides::new(side('o', [1.0, 8.0, 2.0]), side('p', [8.0, 4.0, 16.0]));
        let measured = stage(sides).measure().unwrap();
        assert_eq!(*seen.borrow(), "oppoop");
        assert_eq!((measured.ratio(), measured.spread()), (4.0, (0.5, 8.0)));
    }

    #[test]
    fn each_operation_runs_once_in_tasks_and_in_threads() {
        static NUMBERS: std::sync::Mutex<Vec<u64>> = std::sync::Mutex::new(Vec::new());
        let note = async |number| {
            NUMBERS.lock().unwrap().push(number);
            tokio::task::yield_now().await;
            Ok(())
        };
        let numbers_after_3_and_4 = |side: Box<dyn Fn() -> Side>| {
            let stage = stage(move || Sides::new(side(), Side::limit(1.0)));
            stage.time(Role::Ours, 3).unwrap();
            stage.time(Role::Ours, 4).unwrap();
            let mut numbers = std::mem::take(&mut *NUMBERS.lock().unwrap());
            numbers.sort_unstable();
            numbers
        };
        let tasks = numbers_after_3_and_4(Box::new(move || Side::operations(2, note)));
        assert_eq!(tasks, [0, 1, 2, 3, 4, 5, 6]);
        let threads = numbers_after_3_and_4(Box::new(move || Side::threads(2, note)));
        assert_eq!(threads, tasks);
    }

    #[test]
    fn a_latency_row_sees_a_rare_slow_operation_in_its_tail_alone() {
        let slow = Duration::from_millis(10);
        let sides = move || {
            Sides::tail_and_median(Side::operations(1, async move |number| {
                if number % 50 == 0 {
                    tokio::time::sleep(slow).await;
                }
                tokio::task::yield_now().await;
                Ok(())
            }))
        };
        let measured = stage(sides).measure().unwrap();
        assert!(measured.ours.median() >= slow.as_secs_f64());
        assert!(measured.peer.median() < measured.ours.median());
    }

    #[test]
    fn a_failed_operation_fails_the_row() {
        let failing = || Side::operations(4, async |_| bail!("refused"));
        let measured = stage(move || Sides::new(failing(), failing())).measure();
        assert_eq!(measured.unwrap_err().to_string(), "refused");
    }
}
