use super::side::{Kind, Timing};
use super::{Measurement, Row, Sample, Side, child, quantile};
use anyhow::{Result, bail, ensure};
use std::any::Any;
use std::cell::Cell;
use std::time::Duration;
use tokio::runtime::Runtime;

const MOST_LATENCIES: u64 = 200_000;

/// Measures rows that have one peer: the first's. All sides take turns, round after round, and each
/// round reverses their order.
pub fn measure(rows: &[&Row]) -> Result<Vec<Measurement>> {
    let stages = rows.iter().map(|row| Stage::new(row));
    let stages = stages.collect::<Result<Vec<_>>>()?;
    let Some(first) = stages.first() else {
        return Ok(Vec::new());
    };
    let ours = stages.iter().map(|stage| (stage, Role::Ours));
    let mut turns = Vec::new();
    for (stage, role) in ours.chain([(first, Role::Peer)]) {
        turns.push((stage, role, stage.round_size(role)?, Sample::default()));
    }
    for round in 0..first.row.rounds {
        let mut order = Vec::from_iter(&mut turns);
        if round % 2 == 1 {
            order.reverse();
        }
        for (stage, role, size, sample) in order {
            sample.figures.push(stage.round(*role, *size)?);
        }
    }
    let mut samples = Vec::new();
    for (stage, role, size, mut sample) in turns {
        if let Some(count) = size {
            let latencies = stage.run(role, count.min(MOST_LATENCIES), true)?.latencies;
            sample.p99 = Some(quantile(&latencies, 0.99));
        }
        samples.push(sample);
    }
    let peer = samples.pop().unwrap_or_default();
    let measurements = rows.iter().zip(samples).map(|(row, ours)| Measurement {
        row: (*row).clone(),
        ours,
        peer: peer.clone(),
    });
    Ok(measurements.collect())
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
    runtime: Runtime,
    _kept: Vec<Box<dyn Any>>,
}

impl Stage {
    /// Runs the row's set-up.
    pub fn new(row: &Row) -> Result<Self> {
        let runtime = Runtime::new()?;
        let sides = runtime.block_on((row.set_up)())?;
        Ok(Self {
            row: row.clone(),
            sides: vec![(sides.ours, Cell::new(0)), (sides.peer, Cell::new(0))],
            runtime,
            _kept: sides.kept,
        })
    }

    fn round(&self, role: Role, size: Option<u64>) -> Result<f64> {
        let figure = match size {
            Some(count) => count as f64 / self.time(role, count)?.as_secs_f64(),
            None => self.figure(role)?,
        };
        let name = role.name();
        ensure!(
            figure.is_finite() && figure > 0.0,
            "{name} measured {figure}"
        );
        Ok(figure)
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
        self.runtime.block_on(measure())
    }

    fn figure(&self, role: Role) -> Result<f64> {
        match self.kind(role) {
            Kind::FigureInChild(_) => child::measure(&self.row, role),
            _ => self.figure_in_this_process(role),
        }
    }

    /// Warms a side up, and finds how many of its operations fill a round.
    fn round_size(&self, role: Role) -> Result<Option<u64>> {
        let &Kind::Operations { tasks, .. } = self.kind(role) else {
            return Ok(None);
        };
        let least = 4 * tasks;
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
        self.runtime.block_on(running)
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
    use crate::harness::{Sides, Unit, operations};
    use std::cell::RefCell;
    use std::rc::Rc;

    fn row(sides: impl Fn() -> Sides + 'static) -> Row {
        let row = Row::new("row", "", "", async move || Ok(sides()));
        row.unit(Unit::Seconds).rounds(3)
    }

    #[test]
    fn rounds_interleave_with_one_peer_and_a_shorter_wait_is_a_higher_ratio() {
        let turns = Rc::new(RefCell::new(String::new()));
        let seen = turns.clone();
        let side = move |name, figures: [f64; 3]| {
            let turns = turns.clone();
            Side::figure(async move || {
                turns.borrow_mut().push(name);
                Ok(figures[turns.borrow().matches(name).count() - 1])
            })
        };
        let rows = [('a', [1.0, 8.0, 2.0]), ('b', [4.0; 3])].map(|(name, figures)| {
            let side = side.clone();
            row(move || Sides::new(side(name, figures), side('p', [8.0, 4.0, 16.0])))
        });
        let measured = measure(&rows.each_ref()).unwrap();
        assert_eq!(*seen.borrow(), "abppbaabp");
        let [a, b] = [0, 1].map(|it| (measured[it].ratio(), measured[it].spread()));
        assert_eq!((a, b), ((4.0, (0.5, 8.0)), (2.0, (1.0, 4.0))));
    }

    #[test]
    fn each_operation_runs_once() {
        static NUMBERS: std::sync::Mutex<Vec<u64>> = std::sync::Mutex::new(Vec::new());
        let note = async |number| {
            NUMBERS.lock().unwrap().push(number);
            tokio::task::yield_now().await;
            Ok(())
        };
        let sides = move || Sides::new(operations!(2, note), Side::fixed(1.0));
        let stage = Stage::new(&row(sides)).unwrap();
        stage.time(Role::Ours, 3).unwrap();
        stage.time(Role::Ours, 7001).unwrap();
        let mut numbers = NUMBERS.lock().unwrap();
        numbers.sort_unstable();
        assert_eq!(*numbers, Vec::from_iter(0..7004));
    }

    #[test]
    fn a_latency_row_sees_a_rare_slow_operation_in_its_tail_alone() {
        let slow = Duration::from_millis(10);
        let sides = move || {
            Sides::tail_and_median(operations!(1, async move |number| {
                if number % 50 == 0 {
                    tokio::time::sleep(slow).await;
                }
                tokio::task::yield_now().await;
                Ok(())
            }))
        };
        let measured = measure(&[&row(sides)]).unwrap().remove(0);
        assert!(measured.ours.median() >= slow.as_secs_f64());
        assert!(measured.peer.median() < measured.ours.median());
    }

    #[test]
    fn a_failed_operation_fails_the_row() {
        let failing = || operations!(4, async |_| bail!("refused"));
        let measured = measure(&[&row(move || Sides::new(failing(), failing()))]);
        assert_eq!(measured.unwrap_err().to_string(), "refused");
    }
}
