//! The arguments and the reply of `apply.lua`.

use crate::batcher::Answers;
use crate::format::{Fields, Record};
use crate::net::{Replies, Request, unexpected};
use crate::scripts::APPLY;
use crate::shard::Shard;
use kv_core::backend::{Action, Condition, Outcome, TtlRule, Write, parse_count};
use kv_core::{Error, ErrorKind, Result, Revision, Scope, Timestamp};

const STEP_BYTES: usize = 18;

/// One write, ready to send.
pub(crate) struct Step {
    /// The action, condition and TTL rule.
    code: [u8; STEP_BYTES],
    /// The address, then the value or amount.
    text: Vec<u8>,
    address_bytes: usize,
    pub(crate) is_delete: bool,
}

impl Step {
    pub(crate) fn new(scope: &Scope, key: &str, write: &Write<'_>) -> Self {
        let mut digits = itoa::Buffer::new();
        let (action, operand) = match &write.action {
            Action::Put(value) => (0, &**value),
            Action::Delete => (1, &[][..]),
            Action::Add(amount) => (2, digits.format(*amount).as_bytes()),
            Action::Touch | Action::None => (3, &[][..]),
        };
        // A revision that a double rounds is above any that is stored.
        let condition = match write.condition {
            Condition::Always => -1.0,
            Condition::Absent | Condition::AtMost(_) => -2.0,
            Condition::Revision(revision) => revision.get() as f64,
        };
        let (rule, micros) = match write.ttl {
            TtlRule::None => (0, 0),
            TtlRule::After(ttl) => (1, ttl.as_millis() * 1000),
            TtlRule::Keep => (2, 0),
            TtlRule::AfterIfNew(ttl) => (3, ttl.as_millis() * 1000),
            TtlRule::At(deadline) => (4, deadline.as_micros()),
        };
        let mut code = [0; STEP_BYTES];
        code[0] = action;
        code[1..9].copy_from_slice(&condition.to_le_bytes());
        code[9] = rule;
        code[10..].copy_from_slice(&(micros as f64).to_le_bytes());
        Self {
            code,
            text: [scope.encoded(), key.as_bytes(), operand].concat(),
            address_bytes: scope.encoded().len() + key.len(),
            is_delete: matches!(write.action, Action::Delete),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len()
    }
}

/// What lets the script apply a batch at most once, however often it arrives.
pub(crate) struct Stamp<'a> {
    /// The field of the writer's receipt.
    pub(crate) writer: &'a str,
    pub(crate) sequence: u64,
    /// From this time on, the batch is refused and its receipt may go.
    pub(crate) valid_until: Timestamp,
}

/// A call that removes up to `sweep` overdue entries, and then makes the writes.
pub(crate) fn request<'a>(
    shard: &Shard,
    stamp: &Stamp<'_>,
    steps: impl ExactSizeIterator<Item = &'a Step> + Clone,
    sweep: usize,
) -> Request {
    let mut plan = Vec::with_capacity(30 + STEP_BYTES);
    plan.extend(shard.epoch().get().to_le_bytes());
    plan.extend((stamp.sequence as f64).to_le_bytes());
    plan.extend((stamp.valid_until.as_micros() as f64).to_le_bytes());
    plan.extend((steps.len() as u16).to_le_bytes());
    plan.extend((sweep as u16).to_le_bytes());
    let mut codes = steps.clone().map(|step| &step.code).zip(1_u16..).peekable();
    while let Some((code, number)) = codes.next() {
        // A run of like writes is the number of its last, and their code.
        if codes.peek().is_none_or(|(next, _)| *next != code) {
            plan.extend(number.to_le_bytes());
            plan.extend(code);
        }
    }

    let bytes = plan.len() + steps.clone().map(Step::bytes).sum::<usize>();
    let mut command = APPLY.command(shard.keys.all(), 2 + 2 * steps.len(), bytes);
    command.arg(plan).arg(stamp.writer);
    for step in steps.clone() {
        command.arg(&step.text[..step.address_bytes]);
    }
    for step in steps {
        command.arg(&step.text[step.address_bytes..]);
    }
    Request::script(&APPLY, command)
}

/// The script's reply.
pub(crate) struct Report {
    pub(crate) now: Timestamp,
    /// When the shard next has something to sweep.
    pub(crate) due: Option<Timestamp>,
    pub(crate) status: Status,
}

pub(crate) enum Status {
    /// The batch ran, now or when it first arrived.
    Applied {
        swept: u64,
        answers: Answers<Outcome>,
    },
    /// The shard is missing, or is not the one that the handle knew.
    Detached,
    /// The batch is past its validity.
    Late,
}

impl Report {
    pub(crate) fn read(replies: &mut Replies, steps: usize) -> Result<Self> {
        let mut reply = replies.one_or_more()?;
        let receipt = reply.bytes()?;
        Self::parse(Fields(&receipt), reply, steps).ok_or_else(unexpected)
    }

    fn parse(mut fields: Fields<'_>, mut rejected: Replies, steps: usize) -> Option<Self> {
        let (_sequence, now, _kept_until) = (fields.double()?, fields.number()?, fields.double()?);
        let (now, letter, due) = (Timestamp::from_micros(now), fields.byte()?, fields.due()?);
        let status = match letter {
            b'D' => Status::Detached,
            b'L' => Status::Late,
            b'A' => {
                let (first, swept) = (fields.number()?, u64::from(fields.short()?));
                let mut revisions = (first + swept..).map(Revision::new);
                let mut answers = Vec::with_capacity(steps);
                for _ in 0..steps {
                    answers.push(answer(&mut fields, &mut revisions, &mut rejected)?);
                }
                Status::Applied { swept, answers }
            }
            _ => return None,
        };
        Some(Self { now, due, status })
    }
}

/// Reads one write's outcome. Each event took the next of `revisions`.
fn answer(
    fields: &mut Fields<'_>,
    revisions: &mut impl Iterator<Item = Revision>,
    rejected: &mut Replies,
) -> Option<Option<Result<Outcome>>> {
    // Those that were simply applied are left off the end.
    let mut letter = fields.byte().unwrap_or(b'a');
    if letter == b'x' {
        revisions.next();
        letter = fields.byte()?;
    }
    Some(Some(match letter {
        b'a' => Ok(Outcome::Applied(revisions.next()?)),
        b'c' => {
            let length = fields.0.iter().position(|byte| *byte == b';')?;
            let count = parse_count(&fields.bytes(length + 1)?[..length])?;
            Ok(Outcome::Counted(count, revisions.next()?))
        }
        b'n' => Ok(Outcome::Absent),
        b'r' => Ok(Outcome::Rejected(None)),
        // A receipt does not keep the entry that was in the way, so the write is asked anew.
        b'e' if rejected.is_empty() => return Some(None),
        b'e' => Record::take(rejected.bytes().ok()?).map(|it| Outcome::Rejected(Some(it))),
        b'i' => Err(Error::new(
            ErrorKind::NotAnInteger,
            "cannot increment: the value is not a 64-bit integer in plain decimal",
        )),
        b'o' => Err(Error::new(
            ErrorKind::Overflow,
            "cannot increment: the count would overflow a 64-bit integer",
        )),
        b'd' => Err(Record::damaged()),
        _ => return None,
    }))
}
