//! The arguments of `commit.lua`.

use crate::Durability;
use crate::bond::Known;
use crate::net::Request;
use crate::scripts::COMMIT;
use crate::shard::Shard;
use kv_core::backend::{Action, Condition, Step, Transaction, TtlRule, checkpoints};
use kv_core::{Scope, StoreId, Timestamp};
use smallvec::SmallVec;

const CODE_BYTES: usize = 29;

/// One transaction, ready to send.
pub(crate) struct Job {
    pub(super) steps: SmallVec<[Coded; 1]>,
    /// Whether a full server would take it.
    pub(super) only_deletes: bool,
    pub(super) makes_events: bool,
}

pub(super) struct Coded {
    /// The action, condition and TTL rule.
    code: [u8; CODE_BYTES],
    /// The address, then the value or amount.
    text: Vec<u8>,
    key_start: usize,
    address_bytes: usize,
    pub(super) reads: bool,
    pub(super) writes: bool,
}

impl Job {
    pub(super) fn new(scope: &Scope, transaction: &Transaction<'_>) -> Self {
        let steps = transaction.steps();
        let code = |(step, number)| Coded::new(scope, step, number == steps.len());
        let deletes = |step: &Step<'_>| matches!(step.write.action, Action::Delete | Action::None);
        Self {
            steps: steps.iter().zip(1..).map(code).collect(),
            only_deletes: steps.iter().all(deletes),
            makes_events: !checkpoints::is_scope(scope),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.steps.iter().map(|step| step.text.len()).sum()
    }
}

impl Coded {
    fn new(scope: &Scope, step: &Step<'_>, is_last: bool) -> Self {
        let (mut digits, write) = (itoa::Buffer::new(), &step.write);
        let (action, operand) = match &write.action {
            Action::Put(value) => (0, &**value),
            Action::Delete => (1, &[][..]),
            Action::Add(amount) => (2, digits.format(*amount).as_bytes()),
            Action::Touch => (3, &[][..]),
            Action::None => (4, &[][..]),
        };
        // A revision that a double rounds is above any that is stored. A count needs two.
        let (condition, high, low) = match write.condition {
            Condition::Always => (0, 0.0, 0.0),
            Condition::Absent => (1, 0.0, 0.0),
            Condition::Revision(revision) => (2, revision.get() as f64, 0.0),
            Condition::AtMost(most) => {
                let (high, low) = (most / 1_000_000_000, most % 1_000_000_000);
                (3, high as f64, low as f64)
            }
        };
        let (rule, micros) = match write.ttl {
            TtlRule::None => (0, 0),
            TtlRule::After(ttl) => (1, ttl.as_millis() * 1000),
            TtlRule::Keep => (2, 0),
            TtlRule::AfterIfNew(ttl) => (3, ttl.as_millis() * 1000),
            TtlRule::At(deadline) => (4, deadline.as_micros()),
        };
        let mut code = [0; CODE_BYTES];
        let (choices, numbers) = code.split_at_mut(5);
        choices.copy_from_slice(&[action, step.reads.into(), is_last.into(), condition, rule]);
        numbers.copy_from_slice(
            [high, low, micros as f64]
                .map(f64::to_le_bytes)
                .as_flattened(),
        );
        Self {
            code,
            text: [scope.encoded(), step.key.as_bytes(), operand].concat(),
            key_start: scope.encoded().len(),
            address_bytes: scope.encoded().len() + step.key.len(),
            reads: step.reads,
            writes: write.action != Action::None,
        }
    }

    pub(super) fn key(&self) -> &str {
        str::from_utf8(&self.text[self.key_start..self.address_bytes]).unwrap_or_default()
    }
}

/// A call of the script, less its transactions.
pub(super) struct Batch<'a> {
    /// The script does nothing unless the shard is still so.
    pub(super) known: &'a Known,
    /// The field of the writer's receipt. With the next two, it lets the script apply a batch at
    /// most once, however often it arrives.
    pub(super) writer: &'a str,
    pub(super) sequence: u64,
    /// From this time on, the batch is refused and its receipt may go.
    pub(super) valid_until: Timestamp,
    /// How many overdue entries may be removed first.
    pub(super) sweep: usize,
    pub(super) makes_events: bool,
}

impl Batch<'_> {
    pub(super) fn request<'a>(
        &self,
        shard: &Shard,
        jobs: impl Iterator<Item = &'a Job> + Clone,
    ) -> Request {
        let (known, steps) = (self.known, jobs.clone().flat_map(|job| &job.steps));
        let count = steps.clone().count();
        let doubles = |numbers: [u64; 3]| numbers.map(|it| (it as f64).to_le_bytes());
        let floor = known.highest.max(known.lineage.floor);
        let mut plan = Vec::with_capacity(128 + CODE_BYTES);
        plan.extend(known.epoch.map_or(0, StoreId::get).to_le_bytes());
        plan.extend(doubles([known.mark, known.reached, floor]).as_flattened());
        if shard.settings.durability != Durability::None && known.epoch.is_some() {
            plan.extend(b"master_replid:");
            plan.extend(known.lineage.history.as_bytes());
        }
        plan.push(0);
        plan.extend((self.sequence as f64).to_le_bytes());
        plan.extend((self.valid_until.as_micros() as f64).to_le_bytes());
        plan.extend((count as u16).to_le_bytes());
        plan.extend((self.sweep as u16).to_le_bytes());
        plan.push(u8::from(!self.makes_events));
        let codes = Vec::from_iter(steps.clone().map(|step| &step.code));
        // A run of like steps is their number, and their code.
        for run in codes
            .chunk_by(PartialEq::eq)
            .flat_map(|run| run.chunks(u8::MAX.into()))
        {
            plan.push(run.len() as u8);
            plan.extend(run[0]);
        }

        let bytes = plan.len() + jobs.map(Job::bytes).sum::<usize>();
        let mut command = COMMIT.command(shard.keys.all(), 2 + 2 * count, bytes);
        command.arg(plan).arg(self.writer);
        for step in steps.clone() {
            command.arg(&step.text[..step.address_bytes]);
        }
        for step in steps {
            command.arg(&step.text[step.address_bytes..]);
        }
        Request::script(&COMMIT, command)
    }
}
