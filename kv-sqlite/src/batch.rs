//! Lets concurrent writes share one commit.

use crate::failure::{Failure, Fallible};
use crate::flusher::Flusher;
use crate::ledger::Ledger;
use crate::session::{SWEEP_ENTRIES, Session};
use crate::worker::Job;
use kv_core::backend::{Action, Committed, Transaction};
use kv_core::{Error, ErrorKind, Result, Scope};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// No more than a commit sweeps, so that writers remove entries at least as fast as they add them.
const BATCH_WRITES: usize = SWEEP_ENTRIES;
const BATCH_BYTES: usize = 4 << 20;
/// From this many writes in a commit, more are expected to follow the next one.
const CROWD: usize = 8;
const CROWD_PAUSE: Duration = Duration::from_micros(50);

pub(crate) struct PendingWrite {
    scope: Scope,
    transaction: Transaction<'static>,
    asked: Instant,
    deadline: Instant,
    reply: oneshot::Sender<Result<Committed>>,
}

impl PendingWrite {
    pub(crate) fn new(
        scope: Scope,
        transaction: Transaction<'static>,
        deadline: Instant,
    ) -> (Self, oneshot::Receiver<Result<Committed>>) {
        let (reply, answer) = oneshot::channel();
        let pending = Self {
            scope,
            transaction,
            asked: Instant::now(),
            deadline,
            reply,
        };
        (pending, answer)
    }

    fn apply(&self, ledger: &mut Ledger<'_>) -> Fallible<Result<Committed>> {
        if self.reply.is_closed() {
            let message = "the write was abandoned before its turn";
            return Ok(Err(Error::new(ErrorKind::Unavailable, message)));
        }
        ledger.commit(&self.scope, &self.transaction, self.asked)
    }

    fn only_deletes(&self) -> bool {
        let mut actions = (self.transaction.steps().iter()).map(|step| &step.write.action);
        actions.all(|action| matches!(action, Action::Delete | Action::None))
    }

    /// Commits this by itself. History gives way before it is refused for room.
    fn commit_alone(&self, session: &Session) -> Fallible<Result<Committed>> {
        let mut failures = 0;
        loop {
            match session.transact(self.deadline, |ledger| self.apply(ledger)) {
                Err(Failure::Full) if session.make_room(self.deadline, failures)? => failures += 1,
                Err(Failure::Full) if self.only_deletes() => {
                    return session.transact(self.deadline, |ledger| {
                        ledger.forgo_events();
                        self.apply(ledger)
                    });
                }
                result => return result,
            }
        }
    }

    fn answer(self, result: Result<Committed>) {
        let _ = self.reply.send(result);
    }
}

/// How many writes the last few commits held.
#[derive(Default)]
pub(crate) struct Crowd(usize);

impl Crowd {
    /// Lets a crowd catch up with its first write. Woken on its callers' core, this thread would
    /// otherwise take the core from them at each write, and commit them one by one.
    fn gather(&self, queue: &Receiver<Job>) -> Option<Job> {
        let next = queue.try_recv().ok();
        if next.is_none() && self.0 >= CROWD {
            std::thread::sleep(CROWD_PAUSE);
        }
        next
    }

    fn note(&mut self, writes: usize) {
        self.0 = writes.max(self.0 / 2);
    }
}

/// Commits `first` with the writes that arrive before it is done. It gives back the next job, if it
/// took one that it did not do.
pub(crate) fn commit(
    session: &Session,
    first: PendingWrite,
    queue: &Receiver<Job>,
    crowd: &mut Crowd,
    flusher: &mut Flusher,
) -> Option<Job> {
    let deadline = first.deadline;
    let mut batch = vec![first];
    // Others join only once the lock is held, so that each waits for it until its own deadline.
    let (mut held_over, mut keys, mut bytes) = (crowd.gather(queue), 0, 0);
    let committed = session.transact(deadline, |ledger| {
        // This keeps a store tidy even if no process lives long enough to sweep it when idle.
        ledger.sweep(SWEEP_ENTRIES)?;
        let mut outcomes = Vec::new();
        while let Some(pending) = batch.get(outcomes.len()) {
            outcomes.push(pending.apply(ledger)?);
            keys += pending.transaction.steps().len();
            bytes += pending.transaction.size();
            if keys < BATCH_WRITES && bytes < BATCH_BYTES {
                match held_over.take().or_else(|| queue.try_recv().ok()) {
                    Some(Job::Write(next)) => batch.push(next),
                    other => held_over = other,
                }
            }
        }
        Ok(outcomes)
    });
    crowd.note(batch.len());
    match committed {
        Ok(outcomes) => {
            let pages = logged_pages(keys, bytes);
            for (pending, outcome) in batch.into_iter().zip(outcomes) {
                pending.answer(outcome);
            }
            flusher.grew(pages);
        }
        Err(failure) => recover(session, batch, failure),
    }
    held_over
}

/// An estimate: three pages for the history and the bucket, one for each entry, and every value
/// twice, in pages of 1 KiB.
fn logged_pages(writes: usize, value_bytes: usize) -> usize {
    3 + writes + 2 * value_bytes / 1024
}

/// One write that does not fit on the disk, or one damaged row, must not fail the other writes.
fn recover(session: &Session, batch: Vec<PendingWrite>, failure: Failure) {
    let path = &session.shared.path;
    let error = failure.naming(path);
    for pending in batch {
        let result = match error.kind() {
            ErrorKind::Full | ErrorKind::Corrupt | ErrorKind::InvalidInput => pending
                .commit_alone(session)
                .unwrap_or_else(|failure| Err(failure.naming(path))),
            _ => Err(error.clone()),
        };
        pending.answer(result);
    }
}
