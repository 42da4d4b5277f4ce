//! Writes: one script for each batch, which is resent until it is answered and applied at most once.

use crate::batcher::{Answers, Batcher, Call, Lane};
use crate::net::Effort;
use crate::plan::{self, Report, Stamp, Status, Step};
use crate::scripts::TRIM;
use crate::shard::Shard;
use crate::sweeper;
use kv_core::backend::Outcome;
use kv_core::{Error, ErrorKind, Result, StoreId, Timestamp};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A receipt is kept while its batch is valid, so a long timeout must not make that long.
const LONGEST_VALIDITY: Duration = Duration::from_secs(60);
/// Allows for the error in our idea of the server's time.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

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
    type Job = Step;
    type Output = Outcome;

    fn batcher(shard: &Shard) -> &Batcher<Self> {
        &shard.writers
    }

    fn bytes(step: &Step) -> usize {
        step.bytes()
    }

    async fn run(
        &mut self,
        shard: &Arc<Shard>,
        calls: &[Call<Self>],
        effort: Effort,
    ) -> Result<Answers<Outcome>> {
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
    ) -> Result<Answers<Outcome>> {
        let mut valid_until = Timestamp::from_micros(0);
        loop {
            let remaining = effort.deadline.saturating_duration_since(Instant::now());
            // A copy that may be under way must not outlast the receipt of a later one.
            if !effort.in_doubt {
                let validity = remaining.min(LONGEST_VALIDITY) + CLOCK_SLACK;
                valid_until = shard.sweeper.server_time().saturating_add(validity);
            }
            let stamp = Stamp {
                writer: &self.receipt_field,
                sequence: self.sequence,
                valid_until,
            };
            // Writers clear more than they can add, so that short-lived processes leave no backlog.
            let sweep = 16 + 2 * calls.len();
            let request = plan::request(shard, &stamp, calls.iter().map(|it| &it.job), sweep);
            let mut replies = shard.link.call(&request, None, effort).await?;

            let report = Report::read(&mut replies, calls.len());
            let report = report.inspect_err(|_| effort.in_doubt = true)?;
            sweeper::note(shard, report.now, report.due);
            match report.status {
                Status::Applied { answers, .. } => return Ok(answers),
                Status::Detached => {
                    Box::pin(shard.attach(effort.aside())).await?;
                }
                Status::Late if !effort.in_doubt => {}
                Status::Late => return Err(too_late()),
            }
            if Instant::now() >= effort.deadline {
                return Err(too_late());
            }
        }
    }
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
) -> Result<Answers<Outcome>> {
    let trimmed: u64 = shard.run(&TRIM, true, effort.aside()).await?.parse()?;
    let only_deletes = calls.iter().all(|call| call.job.is_delete);
    let goes_again = |step: &Step| trimmed > 0 || (step.is_delete && !only_deletes);
    let answer = |call: &Call<Writer>| (!goes_again(&call.job)).then(|| Err(full.clone()));
    Ok(calls.iter().map(answer).collect())
}
