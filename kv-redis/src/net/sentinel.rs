use super::deployment::most_telling;
use super::refusal::Refusal;
use super::replicas::Monitored;
use super::{Node, field, unexpected};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// How long a majority of the sentinels get, once one has answered.
const MAJORITY_GRACE: Duration = Duration::from_secs(1);
/// How long the rest get, once a majority has.
const GRACE: Duration = Duration::from_millis(100);
/// Sentinels tell each other their epoch every two seconds. If all of them are this far behind, they
/// were set up anew.
const EPOCH_LASTS: Duration = Duration::from_secs(10);
/// A sentinel that finds a replica to have been a primary for this long tells it to follow.
const TOLD_TO_FOLLOW_AFTER: Duration = Duration::from_secs(8);

/// The sentinels that watch one primary.
pub(crate) struct Sentinels {
    sentinels: Vec<Arc<Node>>,
    name: String,
    /// The settings for a primary, with some other address.
    template: Node,
    primary: Mutex<Option<Primary>>,
}

type Address = (String, u16);

struct Primary {
    address: Address,
    node: Arc<Node>,
    epoch: u64,
    named_at: Instant,
}

/// What one sentinel says.
struct Answer {
    epoch: u64,
    address: Address,
    replicas: Monitored,
    /// Whether the sentinels that it does not hear are too few to promote a replica.
    is_in_touch: bool,
    /// Whether it does not hear the primary, or is replacing it.
    doubts_primary: bool,
}

impl Sentinels {
    pub(super) fn new(sentinels: Vec<Arc<Node>>, name: String, template: Node) -> Self {
        Self {
            sentinels,
            name,
            template,
            primary: Mutex::default(),
        }
    }

    /// Asks every sentinel, and believes those that know of the latest failover.
    pub(super) async fn primary(&self) -> Result<Arc<Node>> {
        let asked = Instant::now();
        let answers = self.poll().await?;
        let latest = answers.iter().max_by_key(|it| (it.epoch, it.is_in_touch));
        let latest = latest.ok_or_else(unexpected)?;

        let is_set_up_anew = |known: &Primary| {
            let is_unanimous = answers.len() == self.sentinels.len() && latest.is_in_touch;
            is_unanimous && known.named_at.elapsed() >= EPOCH_LASTS
        };
        let mut primary = self.primary.lock();
        let node = match &*primary {
            Some(known) if latest.epoch < known.epoch && !is_set_up_anew(known) => {
                return Ok(known.node.clone());
            }
            Some(known) if known.address == latest.address => known.node.clone(),
            _ => Arc::new(self.template.sibling(&latest.address.0, latest.address.1)),
        };
        // Any sentinel may lead a failover, so a replica counts while one of them sees it up.
        let agreeing = answers.iter().filter(|it| it.address == latest.address);
        // A failover may follow, and promote a replica that looked down only a moment before.
        let is_calm = !agreeing
            .clone()
            .any(|it| it.is_in_touch && it.doubts_primary);
        let trusted = agreeing.filter(|it| it.is_in_touch && is_calm);
        match trusted.map(|it| it.replicas).max() {
            Some(replicas) => node.server.replicas.set_monitored(replicas, asked),
            None => node.server.replicas.suspect(latest.replicas),
        }
        *primary = Some(Primary {
            address: latest.address.clone(),
            node: node.clone(),
            epoch: latest.epoch,
            named_at: Instant::now(),
        });
        Ok(node)
    }

    async fn poll(&self) -> Result<Vec<Answer>> {
        let asking = self.sentinels.iter().map(|sentinel| self.ask(sentinel));
        let mut asking: FuturesUnordered<_> = asking.collect();
        let (mut answers, mut errors) = (Vec::new(), Vec::new());
        while answers.is_empty() {
            match asking.next().await {
                Some(Ok(answer)) => answers.push(answer),
                Some(Err(error)) => errors.push(error),
                None => return Err(most_telling(errors).context("no sentinel named the primary")),
            }
        }
        let mut deadline = Instant::now() + MAJORITY_GRACE;
        loop {
            if answers.len() > self.sentinels.len() / 2 {
                deadline = deadline.min(Instant::now() + GRACE);
            }
            match timeout_at(deadline, asking.next()).await {
                Ok(Some(answer)) => answers.extend(answer),
                Ok(None) | Err(_) => return Ok(answers),
            }
        }
    }

    async fn ask(&self, sentinel: &Node) -> Result<Answer> {
        let mut commands = redis::pipe();
        for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "SENTINELS"] {
            commands.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let replies = sentinel.ask(&commands).await.map_err(|error| {
            if error.kind() != ErrorKind::PermissionDenied {
                return error;
            }
            error.context("sentinels take the URL's sentinel_username and sentinel_password")
        })?;
        if replies.first() == Some(&Value::Nil) {
            return Err(Error::invalid(format!(
                "the sentinel at {} knows no primary called {}",
                sentinel.name(),
                kv_core::quote(&self.name)
            )));
        }
        for reply in &replies {
            if let Value::ServerError(error) = reply {
                return Err(Refusal::of(error, sentinel.name()).into_error());
            }
        }
        Answer::read(&replies).ok_or_else(unexpected)
    }
}

impl Answer {
    fn read(replies: &[Value]) -> Option<Self> {
        let [address, primary, replicas, peers] = replies else {
            return None;
        };
        let address: Address = redis::from_redis_value_ref(address).ok()?;
        let down_after = number(primary, "down-after-milliseconds")?;

        let mut monitored = Monitored::default();
        for replica in replicas.as_sequence()? {
            // Sentinel's own rule for a replica that is too stale to promote.
            let stale_after = (down_after.saturating_mul(10))
                .saturating_add(number(primary, "s-down-time").unwrap_or(0));
            let is_stale = number(replica, "master-link-down-time") > Some(stale_after);
            // In a failover, the new primary is listed for a while.
            if may_follow(replica) && !is_at(replica, &address) {
                match has_flag(replica, "s_down") || is_stale {
                    true => monitored.down += 1,
                    false => monitored.up += 1,
                }
            }
        }

        // Half the time, since a partition would make a replica and a peer overdue together.
        let is_heard = |peer: &&Value| {
            !has_flag(peer, "disconnected") && number(peer, "last-ping-sent") < Some(down_after / 2)
        };
        let peers = peers.as_sequence()?;
        let is_failing = !is_heard(&primary) || has_flag(primary, "failover_in_progress");
        Some(Self {
            epoch: number(primary, "config-epoch")?,
            doubts_primary: is_failing && is_at(primary, &address),
            address,
            replicas: monitored,
            is_in_touch: 2 * (peers.iter().filter(is_heard).count() + 1) > peers.len(),
        })
    }
}

/// An old primary is listed as a replica long before it is told to follow. Any sentinel may give
/// that order, and sees the result only ten seconds later, so it counts from when the order is due.
fn may_follow(replica: &Value) -> bool {
    let in_role = Duration::from_millis(number(replica, "role-reported-time").unwrap_or(0));
    let is_primary = field(replica, "role-reported").is_some_and(|it| it == "master");
    is_primary && in_role >= TOLD_TO_FOLLOW_AFTER
        || field(replica, "master-host").is_some_and(|it| it != "?")
}

fn is_at(server: &Value, (host, port): &Address) -> bool {
    field(server, "ip").as_ref() == Some(host) && number(server, "port") == Some((*port).into())
}

fn number(map: &Value, name: &str) -> Option<u64> {
    field(map, name)?.parse().ok()
}

fn has_flag(map: &Value, flag: &str) -> bool {
    field(map, "flags").is_some_and(|flags| flags.split(',').any(|it| it == flag))
}
