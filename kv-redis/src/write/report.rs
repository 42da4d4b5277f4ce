//! The reply of `commit.lua`.

use super::plan::{Coded, Job};
use crate::batcher::Answers;
use crate::format::{Fields, Record, strings};
use crate::net::{Replies, unexpected};
use kv_core::backend::{Committed, Outcome, parse_count};
use kv_core::{Entry, Error, ErrorKind, Result, Revision, Timestamp, quote};
use smallvec::SmallVec;

pub(super) struct Report {
    pub(super) now: Timestamp,
    /// When the shard next has something to sweep.
    pub(super) due: Option<Timestamp>,
    pub(super) status: Status,
}

pub(super) enum Status {
    /// The batch ran, now or when it first arrived.
    Applied(Applied),
    /// The shard is missing, or is not as the handle knew it.
    Detached,
    /// The batch is past its validity.
    Late,
}

pub(super) struct Applied {
    /// The shard's highest revision.
    pub(super) issued: u64,
    pub(super) swept: u64,
    pub(super) wants_trim: bool,
    pub(super) answers: Answers<Committed>,
}

impl Report {
    pub(super) fn read<'a>(
        replies: &mut Replies,
        jobs: impl Iterator<Item = &'a Job>,
    ) -> Result<Self> {
        Self::parse(Fields(&replies.bytes()?), jobs).ok_or_else(unexpected)
    }

    fn parse<'a>(mut fields: Fields<'_>, jobs: impl Iterator<Item = &'a Job>) -> Option<Self> {
        let (_sequence, now, _kept_until) = (fields.double()?, fields.number()?, fields.double()?);
        let (now, letter, due) = (Timestamp::from_micros(now), fields.byte()?, fields.due()?);
        let status = match letter {
            b'D' => Status::Detached,
            b'L' => Status::Late,
            b'A' => Status::Applied(Applied::parse(fields, jobs)?),
            _ => return None,
        };
        Some(Self { now, due, status })
    }
}

impl Applied {
    fn parse<'a>(mut fields: Fields<'_>, jobs: impl Iterator<Item = &'a Job>) -> Option<Self> {
        let (issued, first, swept) = (fields.number()?, fields.number()?, fields.short()?);
        let (mut decided, wants_trim) = (usize::from(fields.short()?), fields.byte()? == 1);
        let mut found = match fields.0 {
            [] => Vec::new().into_iter(),
            packed => strings(packed)?.into_iter(),
        };
        let mut results = Results {
            letters: Fields(found.next().unwrap_or_default()),
            found,
            next_revision: first + u64::from(swept),
        };
        let mut answers = Vec::with_capacity(jobs.size_hint().0);
        for job in jobs {
            // A script that has read enough leaves the rest.
            let rest = decided.checked_sub(job.steps.len());
            decided = rest.unwrap_or(0);
            answers.push(match rest {
                Some(_) => results.answer(job)?,
                None => None,
            });
        }
        Some(Self {
            issued,
            swept: swept.into(),
            wants_trim,
            answers,
        })
    }
}

/// What is left of the steps' results.
struct Results<'a> {
    /// Those of the steps that simply succeeded are left off the end.
    letters: Fields<'a>,
    /// The record of each step that reads or was rejected. A receipt keeps none if they are large.
    found: std::vec::IntoIter<&'a [u8]>,
    /// Each event took the next revision.
    next_revision: u64,
}

enum Verdict {
    Applied(Option<i64>),
    Absent,
    Unchanged,
    Rejected,
    Failed(Error),
}

impl Results<'_> {
    /// The inner `None` asks for the transaction to be sent again.
    fn answer(&mut self, job: &Job) -> Option<Option<Result<Committed>>> {
        let mut steps = SmallVec::<[_; 1]>::new();
        for step in &job.steps {
            let verdict = self.verdict(job, step)?;
            let needs_record = step.reads || matches!(verdict, Verdict::Rejected);
            let record = needs_record.then(|| self.found.next());
            steps.push((verdict, record));
        }
        let is_rejected = steps.iter().any(|it| matches!(it.0, Verdict::Rejected));
        let failure = steps.iter().find_map(|(verdict, _)| match verdict {
            Verdict::Failed(error) => Some(error),
            _ => None,
        });
        if let Some(error) = failure.filter(|_| !is_rejected) {
            return Some(Some(Err(error.clone())));
        }

        let first_revision = self.next_revision;
        let mut outcomes = SmallVec::<[_; 1]>::new();
        for (verdict, _) in &steps {
            outcomes.push(match verdict {
                Verdict::Rejected => Outcome::Rejected(None),
                _ if is_rejected => Outcome::Unchanged,
                Verdict::Applied(None) => Outcome::Applied(self.revision()),
                Verdict::Applied(Some(count)) => Outcome::Counted(*count, self.revision()),
                Verdict::Absent => Outcome::Absent,
                Verdict::Unchanged | Verdict::Failed(_) => Outcome::Unchanged,
            });
        }
        let mut reads = Vec::new();
        for ((_, record), outcome) in steps.into_iter().zip(&mut outcomes) {
            let entry = match record.map(|record| record.map(entry)) {
                None => continue,
                Some(Some(Ok(entry))) => entry,
                Some(Some(Err(error))) => return Some(Some(Err(error))),
                Some(None) if self.next_revision == first_revision => return Some(None),
                Some(None) => return Some(Some(Err(reads_lost()))),
            };
            match outcome {
                Outcome::Rejected(current) => *current = entry,
                _ => reads.push(entry),
            }
        }
        Some(Some(Ok(Committed::new(outcomes, reads))))
    }

    fn verdict(&mut self, job: &Job, step: &Coded) -> Option<Verdict> {
        let mut letter = self.letters.byte().unwrap_or(b'a');
        if letter == b'x' {
            self.revision();
            letter = self.letters.byte()?;
        }
        let not_a_count = |purpose| {
            let cause = "the value is not a 64-bit integer in plain decimal";
            Error::new(
                ErrorKind::NotAnInteger,
                format!("cannot {purpose}: {cause}"),
            )
        };
        let error = match letter {
            b'a' if step.writes => return Some(Verdict::Applied(None)),
            b'a' => return Some(Verdict::Unchanged),
            b'c' => {
                let length = self.letters.0.iter().position(|byte| *byte == b';')?;
                let count = parse_count(&self.letters.bytes(length + 1)?[..length])?;
                return Some(Verdict::Applied(Some(count)));
            }
            b'n' => return Some(Verdict::Absent),
            b'r' => return Some(Verdict::Rejected),
            b'i' => not_a_count("increment"),
            b'f' => not_a_count("check the fence"),
            b'o' => Error::new(
                ErrorKind::Overflow,
                "cannot increment: the count would overflow a 64-bit integer",
            ),
            b'd' => Record::damaged(),
            _ => return None,
        };
        Some(Verdict::Failed(match job.steps.len() {
            1 => error,
            _ => error.context(format_args!("key {}", quote(step.key()))),
        }))
    }

    fn revision(&mut self) -> Revision {
        self.next_revision += 1;
        Revision::new(self.next_revision - 1)
    }
}

fn entry(record: &[u8]) -> Result<Option<Entry>> {
    (!record.is_empty())
        .then(|| Record::read(record))
        .transpose()
}

fn reads_lost() -> Error {
    let message = "the transaction was applied, but what it read was lost with the connection";
    Error::new(ErrorKind::OutcomeUnknown, message)
}
