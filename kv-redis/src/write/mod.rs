//! Writes: one script for each batch, which is resent until it is answered and applied at most once.

mod plan;
mod report;

use crate::attach::Purpose;
use crate::batcher::{Answers, Call, Lane};
use crate::net::Effort;
use crate::shard::Shard;
use crate::{sweeper, trim};
use kv_core::backend::{Committed, Transaction, checkpoints, uptime};
use kv_core::{Error, ErrorKind, Result, Scope, StoreId, Timestamp};
use plan::{Batch, Job};
use report::{Report, Status};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A receipt is kept while its batch is valid, so a long timeout must not make that long.
const LONGEST_VALIDITY: Duration = Duration::from_secs(60);
/// Allows for the error in our idea of the server's time.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// Every other request waits for a sweep, so each is kept to about a millisecond.
const ENTRIES_PER_SWEEP: usize = 128;

/// How long a write waits for the housekeeping that it sets off.
const SIDE_WORK: Duration = Duration::from_millis(250);

pub(crate) fn commit<'a>(
    shard: &'a Arc<Shard>,
    scope: &Scope,
    transaction: &Transaction<'_>,
) -> impl Future<Output = Result<Committed>> + use<'a> {
    let lanes = match checkpoints::is_scope(scope) {
        true => &shard.checkpoint_writers,
        false => &shard.writers,
    };
    lanes.submit(shard, Job::new(scope, transaction))
}

/// Numbers its batches. The shard keeps a receipt for the latest.
pub(crate) struct Writer {
    receipt_field: String,
    sequence: u64,
}

impl Default for Writer {
    fn default() -> Self {
        Self {
            receipt_field: format!("!w:{}", StoreId::random()),
            sequence: 0,
        }
    }
}

impl Lane for Writer {
    type Job = Job;
    type Output = Committed;

    fn keys(job: &Job) -> usize {
        job.steps.len()
    }

    fn bytes(job: &Job) -> usize {
        job.bytes()
    }

    async fn run(
        &mut self,
        shard: &Arc<Shard>,
        calls: &[Call<Self>],
        effort: Effort,
    ) -> Result<Answers<Committed>> {
        self.sequence += 1;
        let mut effort = effort.writing();
        let sent = self.send(shard, calls, &mut effort).await;
        match sent.map_err(|error| effort.verdict(error)) {
            Err(full) if full.kind() == ErrorKind::Full => {
                Box::pin(make_room(shard, calls, effort, full)).await
            }
            answers => answers,
        }
    }
}

impl Writer {
    async fn send(
        &self,
        shard: &Arc<Shard>,
        calls: &[Call<Self>],
        effort: &mut Effort,
    ) -> Result<Answers<Committed>> {
        let jobs = calls.iter().map(|call| &call.job);
        let makes_events = jobs.clone().all(|job| job.makes_events);
        // Writers clear more than they can add, so that short-lived processes leave no backlog.
        let sweep =
            (16 + 2 * jobs.clone().map(Self::keys).sum::<usize>()) * usize::from(makes_events);
        let mut valid_until = Timestamp::from_micros(0);
        let mut is_detached = !shard.known().is_stored;
        loop {
            if is_detached
                && !Box::pin(shard.require(Purpose::Write, effort.aside()))
                    .await?
                    .is_stored
            {
                return Err(Error::new(
                    ErrorKind::ReadOnly,
                    "the store is open for reading",
                ));
            }
            let remaining = effort.deadline.saturating_duration_since(Instant::now());
            // A copy that may be under way must not outlast the receipt of a later one.
            if !effort.in_doubt {
                let validity = remaining.min(LONGEST_VALIDITY) + CLOCK_SLACK;
                valid_until = shard.sweeper.server_time().saturating_add(validity);
            }
            let batch = Batch {
                known: &shard.known(),
                writer: &self.receipt_field,
                sequence: self.sequence,
                valid_until,
                sweep,
                makes_events,
            };
            is_detached = match exchange(shard, &batch, jobs.clone(), effort).await?.status {
                Status::Applied(applied) => return Ok(applied.answers),
                Status::Detached => true,
                Status::Late if !effort.in_doubt => false,
                Status::Late => return Err(too_late()),
            };
            if Instant::now() >= effort.deadline {
                return Err(too_late());
            }
        }
    }
}

/// Sends a batch, and acts on all that its report says about the shard.
async fn exchange<'a>(
    shard: &Arc<Shard>,
    batch: &Batch<'_>,
    jobs: impl Iterator<Item = &'a Job> + Clone,
    effort: &mut Effort,
) -> Result<Report> {
    let (request, sent) = (batch.request(shard, jobs.clone()), uptime());
    let mut replies = shard.call(&request, None, effort).await?;
    let report = Report::read(&mut replies, jobs).inspect_err(|_| effort.in_doubt = true)?;
    sweeper::note(shard, report.now, report.due);
    let has_stepped = {
        let mut bond = shard.bond.lock();
        bond.hear(sent, report.now);
        if let Status::Applied(applied) = &report.status {
            bond.saw(batch.known, applied.issued);
        }
        bond.unreported().is_some()
    };
    // Neither may fail a batch that was applied, nor hold its answer up for long.
    if has_stepped {
        let _ = Box::pin(shard.attach(Purpose::Look, Effort::within(SIDE_WORK))).await;
    }
    if matches!(&report.status, Status::Applied(applied) if applied.wants_trim) {
        let _ = tokio::time::timeout(SIDE_WORK, trim::in_background(shard)).await;
    }
    Ok(report)
}

fn too_late() -> Error {
    let message = "the write did not reach Redis in time";
    Error::new(ErrorKind::Unavailable, message)
}

/// History must not block a write, and holds the values of deleted entries, so it goes first. Once
/// it is small, only the deletes go again: a full server takes a batch of those.
async fn make_room(
    shard: &Shard,
    calls: &[Call<Writer>],
    effort: Effort,
    full: Error,
) -> Result<Answers<Committed>> {
    let trimmed = trim::for_room(shard, effort.aside()).await?;
    let only_deletes = calls.iter().all(|call| call.job.only_deletes);
    let goes_again = |job: &Job| trimmed > 0 || (job.only_deletes && !only_deletes);
    let answer = |call: &Call<Writer>| (!goes_again(&call.job)).then(|| Err(full.clone()));
    Ok(calls.iter().map(answer).collect())
}

pub(crate) struct Swept {
    pub(crate) entries: u64,
    /// Whether others are overdue already.
    pub(crate) more: bool,
    pub(crate) due: Option<Timestamp>,
}

/// Removes some overdue entries. It never creates the shard, which may have been destroyed.
pub(crate) async fn sweep(shard: &Arc<Shard>) -> Result<Swept> {
    let mut effort = shard.effort();
    let mut may_attach = true;
    loop {
        let batch = Batch {
            known: &shard.known(),
            writer: "!",
            sequence: 0,
            valid_until: Timestamp::from_micros(0),
            sweep: ENTRIES_PER_SWEEP,
            makes_events: true,
        };
        let Report { now, due, status } = exchange(shard, &batch, [].iter(), &mut effort).await?;
        let entries = match status {
            Status::Applied(applied) => applied.swept,
            Status::Detached if std::mem::take(&mut may_attach) => {
                shard.attach(Purpose::Look, effort).await?;
                continue;
            }
            Status::Detached | Status::Late => 0,
        };
        let more = due.is_some_and(|due| due <= now);
        return Ok(Swept { entries, more, due });
    }
}
