//! A stateless model checker with delay bounding: it replays a scenario under every schedule that
//! departs from the plain one at most so many times.

use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::sleep;

/// Longer than any of the hub's timers, but for the one that ends an idle feed.
const TICK: Duration = Duration::from_millis(1100);

/// Where tasks stop until the explorer lets them go on, one at a time.
#[derive(Clone, Default)]
pub(super) struct Gates(Arc<Mutex<VecDeque<Gate>>>);

struct Gate {
    faults: usize,
    open: oneshot::Sender<usize>,
}

impl Gates {
    /// Waits for a turn, ahead of those that wait already. It gives 0, or which of so many faults
    /// is to strike.
    pub(super) async fn pass(&self, faults: usize) -> usize {
        let (open, opened) = oneshot::channel();
        self.0.lock().push_front(Gate { faults, open });
        opened.await.unwrap_or_default()
    }

    async fn next(&self) -> Option<Gate> {
        // Paused time moves on only once every task is idle.
        sleep(Duration::from_millis(1)).await;
        let mut gates = self.0.lock();
        gates.retain(|gate| !gate.open.is_closed());
        gates.pop_front()
    }

    /// Runs the tasks until they rest, and gives the number of choices at each step.
    ///
    /// The plain choice lets the latest task to stop go on. The others put it behind all the rest,
    /// let every timer fire, or make one of its faults strike.
    pub(super) async fn run(&self, schedule: &[Departure]) -> Vec<usize> {
        let mut choices = Vec::new();
        while let Some(gate) = self.next().await {
            let departure = schedule.iter().find(|it| it.step == choices.len());
            choices.push(3 + gate.faults);
            assert!(choices.len() < 1000, "it spins under {schedule:?}");
            match departure.map_or(0, |it| it.choice) {
                1 => self.0.lock().push_back(gate),
                2 => {
                    self.0.lock().push_front(gate);
                    sleep(TICK).await;
                }
                choice => drop(gate.open.send(choice.saturating_sub(2))),
            }
        }
        for _ in 0..4 {
            sleep(TICK).await;
            while let Some(gate) = self.next().await {
                let _ = gate.open.send(0);
            }
        }
        choices
    }
}

/// A step at which a schedule makes another choice than the plain one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Departure {
    step: usize,
    choice: usize,
}

/// Plays every schedule with up to `bound` departures, and counts them. `play` gives what
/// [`Gates::run`] gave.
pub(super) fn explore(bound: usize, play: impl AsyncFn(&[Departure]) -> Vec<usize>) -> usize {
    let (mut schedules, mut played) = (vec![Vec::<Departure>::new()], 0);
    while let Some(schedule) = schedules.pop() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let choices = runtime.block_on(play(&schedule));
        played += 1;
        if schedule.len() < bound {
            let first = schedule.last().map_or(0, |last| last.step + 1);
            for (step, count) in choices.into_iter().enumerate().skip(first) {
                let with = |choice| [&schedule[..], &[Departure { step, choice }]].concat();
                schedules.extend((1..count).map(with));
            }
        }
    }
    played
}
