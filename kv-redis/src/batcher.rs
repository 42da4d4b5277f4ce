//! Joins the concurrent calls on one shard into batches.
//!
//! A call that finds a lane free leaves at once. Whatever arrives while the lanes are busy goes in
//! the next batch. A lane is a task only while there is work.
//!
//! While calls come one at a time, each caller sends its own. The two hops through a task would make
//! a put a fifth slower, since Tokio then wakes a second thread.

use crate::net::Effort;
use crate::shard::Shard;
use futures::future::BoxFuture;
use kv_core::backend::RunToEnd;
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// Lua's `unpack` fails near 8,000 items, and a script holds up the whole server.
const MOST_KEYS: usize = 256;
const MOST_BYTES: usize = 512 << 10;
/// How often a batch that cannot be sent is formed anew, without the calls that were dropped.
const REGROUP: Duration = Duration::from_millis(500);

/// Sends one kind of batch, one at a time.
pub(crate) trait Lane: Default + Send + Sized + 'static {
    type Job: Send + Sync;
    type Output: Send + Sync;

    fn keys(job: &Self::Job) -> usize;

    fn bytes(job: &Self::Job) -> usize;

    /// Gives an answer for each call, or `None` for one that had no effect and must go again.
    fn run(
        &mut self,
        shard: &Arc<Shard>,
        calls: &[Call<Self>],
        effort: Effort,
    ) -> impl Future<Output = Result<Answers<Self::Output>>> + Send;
}

pub(crate) type Answers<T> = Vec<Option<Result<T>>>;

pub(crate) struct Call<L: Lane> {
    pub(crate) job: L::Job,
    deadline: Instant,
    caller: oneshot::Sender<Result<L::Output>>,
}

pub(crate) struct Batcher<L: Lane>(Arc<Mutex<Queue<L>>>);

struct Queue<L: Lane> {
    /// In order of their deadlines.
    waiting: VecDeque<Call<L>>,
    idle: Vec<L>,
    lanes: usize,
    running: usize,
    /// How many of the running lanes are about to take a batch.
    gathering: usize,
    /// Whether the last call was alone, and is over.
    is_quiet: bool,
}

impl<L: Lane> Queue<L> {
    /// A lane to start, if calls are waiting that no other is about to take.
    fn spare_lane(&mut self) -> Option<L> {
        if self.gathering > 0 || self.running == self.lanes || self.waiting.is_empty() {
            return None;
        }
        self.running += 1;
        self.gathering += 1;
        Some(self.idle.pop().unwrap_or_default())
    }

    fn take(&mut self) -> Vec<Call<L>> {
        let mut calls = Vec::with_capacity(self.waiting.len().min(MOST_KEYS));
        let (mut keys, mut bytes) = (0, 0);
        while keys < MOST_KEYS
            && bytes < MOST_BYTES
            && let Some(call) = self.waiting.pop_front()
        {
            if !call.caller.is_closed() {
                keys += L::keys(&call.job);
                bytes += L::bytes(&call.job);
                calls.push(call);
            }
        }
        calls
    }
}

impl<L: Lane> Batcher<L> {
    /// With two lanes, the server works on one batch while the client prepares the other.
    pub(crate) fn new(lanes: usize) -> Self {
        Self(Arc::new(Mutex::new(Queue {
            waiting: VecDeque::new(),
            idle: Vec::new(),
            lanes,
            running: 0,
            gathering: 0,
            is_quiet: false,
        })))
    }

    /// Queues a job and waits for its answer.
    pub(crate) async fn submit(&self, shard: &Arc<Shard>, job: L::Job) -> Result<L::Output> {
        let (caller, answer) = oneshot::channel();
        let call = Call {
            job,
            deadline: Instant::now() + shard.settings.timeout,
            caller,
        };
        match self.admit(call) {
            Admission::Alone(lane, call) => {
                let sending = send_alone(shard.clone(), self.0.clone(), lane, call);
                // Only a request that runs to its deadline finds out that its connection is dead.
                RunToEnd::new(sending, spawn_if_possible).await;
            }
            Admission::Queued(spare) => Runner::start(shard, &self.0, spare),
        }
        answer.await.unwrap_or_else(|_| {
            let message = "the runtime that was sending the request has shut down";
            Err(Error::new(ErrorKind::OutcomeUnknown, message))
        })
    }

    fn admit(&self, call: Call<L>) -> Admission<L> {
        let mut queue = self.0.lock();
        if std::mem::take(&mut queue.is_quiet) {
            return Admission::Alone(queue.idle.pop().unwrap_or_default(), call);
        }
        queue.waiting.push_back(call);
        Admission::Queued(queue.spare_lane())
    }
}

fn spawn_if_possible(rest: BoxFuture<'static, ()>) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(rest);
    }
}

enum Admission<L: Lane> {
    Alone(L, Call<L>),
    /// With a lane to start, if one is needed.
    Queued(Option<L>),
}

/// Its lane does not count as running, so a caller that stops polling holds up nobody else.
async fn send_alone<L: Lane>(
    shard: Arc<Shard>,
    shared: Arc<Mutex<Queue<L>>>,
    mut lane: L,
    call: Call<L>,
) {
    let calls = vec![call];
    let answers = lane.run(&shard, &calls, effort_for(&calls)).await;
    answer(&shared, calls, answers);
    let mut queue = shared.lock();
    queue.idle.push(lane);
    queue.is_quiet = queue.running == 0 && queue.waiting.is_empty();
    let spare = queue.spare_lane();
    drop(queue);
    Runner::start(&shard, &shared, spare);
}

fn effort_for<L: Lane>(calls: &[Call<L>]) -> Effort {
    let now = Instant::now();
    let [first, last] = [calls.first(), calls.last()].map(|it| it.map_or(now, |it| it.deadline));
    Effort::new(first.min(now + REGROUP), last)
}

/// Answers each call, or puts it back in the queue.
fn answer<L: Lane>(
    queue: &Mutex<Queue<L>>,
    calls: Vec<Call<L>>,
    answers: Result<Answers<L::Output>>,
) {
    let answers = answers.unwrap_or_else(|error| {
        let (now, passing) = (Instant::now(), error.kind() == ErrorKind::Unavailable);
        let is_over = |call: &Call<L>| !passing || call.deadline <= now;
        let answer = |call| is_over(call).then(|| Err(error.clone()));
        calls.iter().map(answer).collect()
    });
    let mut again = Vec::new();
    for (call, answer) in calls.into_iter().zip(answers) {
        match answer {
            Some(answer) => drop(call.caller.send(answer)),
            None => again.push(call),
        }
    }
    if !again.is_empty() {
        let waiting = &mut queue.lock().waiting;
        for call in again.into_iter().rev() {
            let place = waiting.partition_point(|other| other.deadline < call.deadline);
            waiting.insert(place, call);
        }
    }
}

/// A lane's place among the running, which is given up even if its runtime shuts down.
struct Runner<L: Lane> {
    shard: Arc<Shard>,
    queue: Arc<Mutex<Queue<L>>>,
    lane: Option<L>,
    gathering: bool,
}

impl<L: Lane> Runner<L> {
    fn start(shard: &Arc<Shard>, queue: &Arc<Mutex<Queue<L>>>, lane: Option<L>) {
        if lane.is_some() {
            let runner = Self {
                shard: shard.clone(),
                queue: queue.clone(),
                lane,
                gathering: true,
            };
            tokio::spawn(runner.run());
        }
    }

    async fn run(mut self) {
        let mut crowded = true;
        loop {
            let calls = self.take(crowded);
            let Some(lane) = &mut self.lane else {
                return;
            };
            // Boxed, because spawning copies a task several times, and this is most of it.
            let answers = Box::pin(lane.run(&self.shard, &calls, effort_for(&calls))).await;

            crowded = calls.len() > 1;
            self.gathering = true;
            self.queue.lock().gathering += 1;
            answer(&self.queue, calls, answers);
            if crowded {
                // The callers that were just woken are likely to call again.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Takes the next batch. If there is none, the lane goes back to the idle.
    fn take(&mut self, was_crowded: bool) -> Vec<Call<L>> {
        let mut queue = self.queue.lock();
        queue.gathering -= 1;
        self.gathering = false;
        let calls = queue.take();
        if calls.is_empty() {
            queue.running -= 1;
            queue.idle.extend(self.lane.take());
            queue.is_quiet = queue.running == 0 && !was_crowded;
        }
        let spare = queue.spare_lane();
        drop(queue);
        Self::start(&self.shard, &self.queue, spare);
        calls
    }
}

impl<L: Lane> Drop for Runner<L> {
    fn drop(&mut self) {
        if self.lane.is_some() {
            let mut queue = self.queue.lock();
            queue.running -= 1;
            queue.gathering -= usize::from(self.gathering);
        }
    }
}
