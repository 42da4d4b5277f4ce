//! Holds an answer back until the replicas have all that it shows.

use super::membership::View;
use super::refusal::Refusal;
use super::{Effort, Node, Request, unexpected};
use crate::Durability;
use kv_core::{Error, ErrorKind};
use redis::{Pipeline, Value};
use std::time::Duration;
use tokio::time::Instant;

/// The replicas are counted again after each `WAIT` that fails. Before Redis 7.2 the next one has a
/// later target, so a slow replica needs ever longer ones.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// `WAIT` covers only a connection's own writes. This is one that changes nothing and reaches no
/// disk. A replica that acknowledges it has all that was read, and had not been promoted by then.
/// The first `HDEL` lets a full server take the `HSET`.
const MARKER: &str = "\
    redis.call('HDEL', KEYS[1], '!') \
    redis.set_repl(redis.REPL_NONE) redis.call('HSET', KEYS[1], '!', '') \
    redis.set_repl(redis.REPL_REPLICA) redis.call('HDEL', KEYS[1], '!')";

/// The commands that follow a request on its connection, in one or more rounds.
pub(super) struct Confirmation<'a> {
    node: &'a Node,
    /// Whether the replicas that could be promoted are waited for.
    is_needed: bool,
    /// The user's own minimum, which is for writes of entries.
    least: u32,
    /// The hash to send the marker to, until it has been sent.
    marked_key: Option<&'a str>,
    patience: Duration,
    round: Round,
    confirmed: u32,
}

/// What was asked last.
#[derive(Default)]
struct Round {
    /// How many replies come before that to `WAIT`.
    marks: usize,
    replicas: u32,
    /// When the replicas were counted too, if they were.
    counted: Option<Instant>,
}

impl<'a> Confirmation<'a> {
    pub(super) fn new(node: &'a Node, key: &'a str, request: &Request, effort: &Effort) -> Self {
        let terms = &node.server.terms;
        Self {
            node,
            is_needed: match terms.durability {
                Durability::Full => true,
                Durability::Server => request.may_write(),
                Durability::None => false,
            },
            least: terms.least_replicas * u32::from(effort.writes),
            marked_key: (terms.durability == Durability::Full).then_some(key),
            patience: FIRST_WAIT,
            round: Round::default(),
            confirmed: 0,
        }
    }

    pub(super) fn wanted(&self) -> u32 {
        match self.is_needed {
            true => self.least.max(self.node.server.replicas.promotable()),
            false => self.least,
        }
    }

    /// Whether the `WAIT 0` that ends every request is all that there is to ask.
    pub(super) fn is_trivial(&self) -> bool {
        self.wanted() == 0 && !self.is_count_due()
    }

    fn is_count_due(&self) -> bool {
        let has_waited = self.round.replicas > 0;
        self.is_needed && (has_waited || self.node.server.replicas.is_count_due())
    }

    /// Adds the next round's commands. `asking` is for a node that is importing the slot.
    pub(super) fn ask(&mut self, commands: &mut Pipeline, asking: bool, deadline: Instant) {
        let (replicas, start) = (self.wanted(), commands.len());
        if let Some(key) = self.marked_key.take_if(|_| replicas > 0) {
            if asking {
                commands.cmd("ASKING");
            }
            commands.cmd("EVAL").arg(MARKER).arg(1).arg(key);
        }
        self.round = Round {
            marks: commands.len() - start,
            replicas,
            counted: self.is_count_due().then(Instant::now),
        };
        let remaining = deadline.saturating_duration_since(Instant::now());
        let millis = self.patience.min(remaining).as_millis() as u64;
        commands.cmd("WAIT").arg(replicas).arg(millis.max(1));
        if replicas > 0 {
            self.patience = LONGEST_WAIT.min(self.patience * 2);
        }
        if self.round.counted.is_some() {
            count(self.node, commands);
        }
    }

    /// Takes the replies to a round, and tells whether enough replicas have confirmed.
    pub(super) fn hear(&mut self, replies: &[Value]) -> Result<bool, Refusal> {
        let refusal = |error| Refusal::of(error, self.node.name());
        let Some((marks, [waited, counts @ ..])) = replies.split_at_checked(self.round.marks)
        else {
            return Err(Refusal::Strange(unexpected()));
        };
        // A user who may not write, or a server that cannot save, still serves reads.
        if let Some(Value::ServerError(error)) = marks.last()
            && let passing @ Refusal::NotNow(_) = refusal(error)
        {
            return Err(passing);
        }
        match (waited, self.round.replicas) {
            (Value::ServerError(error), replicas) => match refusal(error) {
                Refusal::Denied(_) | Refusal::Strange(_) if replicas == 0 => {}
                refusal => return Err(refusal),
            },
            (Value::Int(confirmed), 1..) => self.confirmed = u32::try_from(*confirmed).unwrap_or(0),
            _ => {}
        }
        if let Some(asked) = self.round.counted {
            take_count(self.node, counts, asked)?;
        }
        Ok(self.confirmed >= self.wanted())
    }

    /// The error for a request that has waited in vain.
    pub(super) fn shortage(&self) -> Error {
        let (confirmed, wanted, name) = (self.confirmed, self.wanted(), self.node.name());
        let message = format!(
            "only {confirmed} of the {wanted} replicas of Redis at {name} confirmed in time: one \
             is behind or cut off, and does not count as down yet"
        );
        Error::new(ErrorKind::Unavailable, message)
    }

    /// The error for a write that is not worth sending, since `wait_replicas` cannot be met.
    pub(super) fn futility(&self) -> Option<Error> {
        let is_counted = self.is_needed && self.least > 0;
        let up = is_counted.then(|| self.node.server.replicas.promotable());
        let (up, least) = (up.filter(|up| *up < self.least)?, self.least);
        let message = format!(
            "Redis at {} has {up} replicas up, and wait_replicas asks for {least}: without that \
             setting, a write waits for those that are up",
            self.node.name()
        );
        Some(Error::new(ErrorKind::Unavailable, message))
    }
}

/// Adds the commands that count a primary's replicas.
pub(super) fn count(node: &Node, commands: &mut Pipeline) {
    commands.cmd("INFO").arg("replication");
    if node.server.is_member() {
        commands.add_command(View::question());
    }
}

/// Takes the replies to [`count`].
pub(super) fn take_count(node: &Node, replies: &[Value], asked: Instant) -> Result<(), Refusal> {
    let strange = || Refusal::Strange(unexpected());
    let (info, view) = replies.split_first().ok_or_else(strange)?;
    if let Value::ServerError(error) = info {
        return Err(Refusal::of(error, node.name()));
    }
    let facts: redis::InfoDict = redis::from_redis_value_ref(info).map_err(|_| strange())?;
    // One that has just been demoted has no replicas, which must not pass for a confirmation.
    if facts.get::<String>("role").is_some_and(|it| it != "master") {
        return Err(Refusal::replica(node.name()));
    }
    if let Some(view) = view.first() {
        node.server.take_view(view, asked)?;
    }
    node.server.replicas.count_attached(&facts, asked);
    Ok(())
}
