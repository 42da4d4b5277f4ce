//! A thread that owns a connection, so that no async thread waits for the disk or a lock.

use crate::batch::{self, Crowd, PendingWrite};
use crate::clock::now;
use crate::failure::Fallible;
use crate::flusher::Flusher;
use crate::session::Session;
use crate::shared::Shared;
use kv_core::backend::{Committed, Transaction};
use kv_core::{Bucket, Error, ErrorKind, Result, Scope};
use rusqlite::Connection;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// The least pause between two steps of a long job, in which others can take the write lock.
const STEP_PAUSE: Duration = Duration::from_millis(1);
/// Free pages up to this many are kept for reuse.
const SPARE_PAGES: i64 = 4096;
/// The most reads that share a snapshot. While it lasts, the write-ahead log cannot start over.
const SNAPSHOT_READS: usize = 64;

pub(crate) enum Job {
    Write(PendingWrite),
    Call(Box<dyn FnOnce(&Session) + Send>),
    Tidy,
    Stop,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// It is sent only reads.
    Reader,
    /// It also tidies the bucket from time to time.
    Writer,
}

/// Sends jobs to a worker's thread.
#[derive(Clone)]
pub(crate) struct Worker {
    jobs: Sender<Job>,
    shared: Arc<Shared>,
}

/// Ends the thread when it is dropped, and waits for it to close its connection.
///
/// The last connection to close folds the write-ahead log into the file. If the process could exit
/// first, whoever opens the file next would have to read that log.
pub(crate) struct WorkerThread {
    worker: Worker,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub(crate) fn start(session: Session, role: Role) -> Fallible<(Self, WorkerThread)> {
        let (jobs, queue) = mpsc::channel();
        let shared = session.shared.clone();
        let thread = std::thread::Builder::new()
            .name("kv-sqlite".to_owned())
            .spawn(move || match role {
                Role::Reader => serve_reads(&session, &queue),
                Role::Writer => serve_writes(&session, &queue),
            })
            .map_err(|cause| {
                let message = format!("cannot start a thread: {cause}");
                Error::new(ErrorKind::Unavailable, message)
            })?;
        let worker = Self { jobs, shared };
        let thread = Some(thread);
        Ok((worker.clone(), WorkerThread { worker, thread }))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Carries out a transaction, in one commit with the others that are waiting.
    pub(crate) async fn commit(
        &self,
        scope: Scope,
        transaction: Transaction<'static>,
    ) -> Result<Committed> {
        let (pending, answer) = PendingWrite::new(scope, transaction, self.shared.deadline());
        self.send(Job::Write(pending))?;
        let lost = |_| Error::new(ErrorKind::OutcomeUnknown, "the SQLite writer has stopped");
        answer.await.map_err(lost)?
    }

    /// Runs `call` on the worker's thread, with the time at which it must stop waiting for a lock.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Session, Instant) -> Fallible<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let deadline = self.shared.deadline();
        self.send(Job::Call(Box::new(move |session| {
            if !reply.is_closed() {
                let result = call(session, deadline);
                let _ = reply.send(result.map_err(|it| it.naming(&session.shared.path)));
            }
        })))?;
        answer.await.map_err(|_| closed())?
    }

    /// Repeats `step` until it has nothing to count, and leaves other writers half of the time.
    pub(crate) async fn repeat(
        &self,
        step: impl Fn(&Session, Instant) -> Fallible<u64> + Copy + Send + 'static,
    ) -> Result<u64> {
        let mut total = 0;
        loop {
            let started = Instant::now();
            match self.call(step).await? {
                0 => return Ok(total),
                count => total += count,
            }
            tokio::time::sleep(started.elapsed().max(STEP_PAUSE)).await;
        }
    }

    /// Runs `read` on one snapshot of the file.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&Connection, &Bucket) -> Fallible<T> + Send + 'static,
    ) -> Result<T> {
        let reading = self.call(move |session, deadline| session.read(deadline, read));
        // Twice the time that it may wait for a lock, so that this only catches a stalled disk.
        let limit = self.shared.timeout * 2;
        let stalled = |_| {
            let message = format!("the disk did not answer within {limit:?}");
            Error::new(ErrorKind::Unavailable, message)
        };
        let answer = tokio::time::timeout(limit, reading).await;
        answer.map_err(stalled)?
    }

    /// Has the writer sweep ahead of its next round, and does not wait for it.
    ///
    /// Only one request waits at a time. A watch asks faster than the writer sweeps, and writes
    /// would queue behind all of them.
    pub(crate) fn tidy_now(&self) -> Result<()> {
        match self.shared.tidy_is_queued.swap(true, Ordering::Relaxed) {
            true => Ok(()),
            false => self.send(Job::Tidy),
        }
    }

    fn send(&self, job: Job) -> Result<()> {
        self.jobs.send(job).map_err(|_| closed())
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Other, "the SQLite store is closed")
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        self.worker.shared.start_closing();
        let _ = self.worker.send(Job::Stop);
        // A task that a reply wakes can run, and drop the store, on the worker's own thread.
        let elsewhere = |it: &JoinHandle<()>| it.thread().id() != std::thread::current().id();
        if let Some(thread) = self.thread.take().filter(elsewhere) {
            let _ = thread.join();
        }
    }
}

fn serve_reads(session: &Session, queue: &Receiver<Job>) {
    let mut is_stopping = false;
    while !is_stopping && let Ok(first) = queue.recv() {
        // All are taken before the snapshot is, or one could miss a write that came before it.
        let mut jobs = vec![first];
        jobs.extend(queue.try_iter().take(SNAPSHOT_READS - 1));
        let is_alone = jobs.len() == 1;
        let run = || {
            for job in jobs {
                match job {
                    Job::Call(call) => call(session),
                    _ => is_stopping = true,
                }
            }
        };
        match is_alone {
            true => run(),
            false => session.sharing_a_snapshot(run),
        }
    }
}

fn serve_writes(session: &Session, queue: &Receiver<Job>) {
    let mut next_tidy = Instant::now() + TIDY_INTERVAL;
    let mut has_written = false;
    let mut held_over = None;
    let mut crowd = Crowd::default();
    let mut flusher = Flusher::new(&session.connection);
    loop {
        let job = match held_over.take() {
            Some(job) => Ok(job),
            None => queue.recv_timeout(next_tidy - Instant::now()),
        };
        match job {
            Ok(Job::Write(first)) => {
                if !std::mem::replace(&mut has_written, true) {
                    note_failure(session.fold_inherited_log());
                }
                held_over = batch::commit(session, first, queue, &mut crowd, &mut flusher);
            }
            Ok(Job::Call(call)) => call(session),
            Ok(Job::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(Job::Tidy) => {
                (session.shared.tidy_is_queued).store(false, Ordering::Relaxed);
                next_tidy = tidy(session);
            }
            Err(RecvTimeoutError::Timeout) => next_tidy = tidy(session),
        }
    }
}

/// Takes one step of the work that nobody waits for, and gives the time for the next.
fn tidy(session: &Session) -> Instant {
    let started = Instant::now();
    let deadline = started + 10 * STEP_PAUSE;
    let step = || {
        session.companions.check(&session.connection)?;
        Ok(session.sweep(deadline, now())? > 0
            || session.trim_surplus(deadline)? > 0
            || session.shrink(deadline, SPARE_PAGES)? > 0)
    };
    match note_failure(step()) {
        Some(true) => Instant::now() + started.elapsed().max(STEP_PAUSE),
        _ => Instant::now() + TIDY_INTERVAL,
    }
}

fn note_failure<T>(result: Fallible<T>) -> Option<T> {
    let note = |failure| tracing::debug!(target: "kv_sqlite", ?failure, "tidying was put off");
    result.map_err(note).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket_row::BucketRow;
    use crate::session::SWEEP_ENTRIES;
    use crate::{Synchronous, schema};
    use kv_core::Options;

    const OVERDUE: usize = 10 * SWEEP_ENTRIES;

    fn session_with_overdue_entries() -> Fallible<Session> {
        let connection = Connection::open_in_memory()?;
        schema::install(&connection)?;
        let options = Options::new().timeout(Duration::from_secs(60));
        BucketRow::find_or_create(&connection, options.get_bucket())?;
        for number in 0..OVERDUE {
            let insert = "INSERT INTO entries VALUES (NULL, 1, ?, 1, 1, 1, x'')";
            connection.execute(insert, [format!("c{number}").as_bytes()])?;
        }
        let shared = Shared::new(String::new(), &options, Synchronous::Full);
        Ok(Session::new(connection, Arc::new(shared)))
    }

    #[test]
    fn a_job_waits_for_one_sweep_however_often_a_watch_has_asked() -> Fallible<()> {
        let session = session_with_overdue_entries()?;
        let (jobs, queue) = mpsc::channel();
        let shared = session.shared.clone();
        let writer = Worker { jobs, shared };
        for round in 1..=2 {
            for _ in 0..5 {
                writer.tidy_now()?;
            }
            writer.send(Job::Stop)?;
            serve_writes(&session, &queue);
            let left = schema::number(&session.connection, "SELECT count(*) FROM entries")?;
            assert_eq!(left as usize, OVERDUE - round * SWEEP_ENTRIES);
        }
        Ok(())
    }
}
