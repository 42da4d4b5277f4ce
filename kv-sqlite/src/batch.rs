//! Lets concurrent writes share one commit.

use crate::failure::{Failure, Fallible};
use crate::flusher::Flusher;
use crate::session::{SWEEP_ENTRIES, Session};
use crate::transaction::Transaction;
use crate::worker::Job;
use kv_core::backend::{Outcome, Write};
use kv_core::{Error, ErrorKind, Result};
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
    address: Vec<u8>,
    write: Write<'static>,
    asked: Instant,
    deadline: Instant,
    reply: oneshot::Sender<Result<Outcome>>,
}

impl PendingWrite {
    pub(crate) fn new(
        address: Vec<u8>,
        write: Write<'static>,
        deadline: Instant,
    ) -> (Self, oneshot::Receiver<Result<Outcome>>) {
        let (reply, answer) = oneshot::channel();
        let pending = Self {
            address,
            write,
            asked: Instant::now(),
            deadline,
            reply,
        };
        (pending, answer)
    }

    fn apply(&self, transaction: &mut Transaction<'_>) -> Fallible<Result<Outcome>> {
        if self.reply.is_closed() {
            let message = "the write was abandoned before its turn";
            return Ok(Err(Error::new(ErrorKind::Unavailable, message)));
        }
        transaction.apply(&self.address, &self.write, self.asked)
    }

    fn answer(self, result: Result<Outcome>) {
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
    let (mut held_over, mut bytes) = (crowd.gather(queue), 0);
    let committed = session.transact(deadline, |transaction| {
        // This keeps a store tidy even if no process lives long enough to sweep it when idle.
        transaction.sweep(SWEEP_ENTRIES)?;
        let mut outcomes = Vec::new();
        while let Some(pending) = batch.get(outcomes.len()) {
            outcomes.push(pending.apply(transaction)?);
            bytes += pending.write.action.value().map_or(0, <[u8]>::len);
            if batch.len() < BATCH_WRITES && bytes < BATCH_BYTES {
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
            let pages = logged_pages(batch.len(), bytes);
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
            ErrorKind::Full | ErrorKind::Corrupt | ErrorKind::InvalidInput => session
                .transact(pending.deadline, |transaction| pending.apply(transaction))
                .unwrap_or_else(|failure| Err(failure.naming(path))),
            _ => Err(error.clone()),
        };
        pending.answer(result);
    }
}
