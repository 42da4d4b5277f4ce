use super::deployment::most_telling;
use super::membership::View;
use super::refusal::Refusal;
use super::{Node, unexpected};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Value;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use tokio::time::Instant;

/// How many nodes are asked at once who owns a key.
const ASKED_AT_ONCE: usize = 3;

/// The known nodes of a Cluster.
///
/// Routing rests on redirections. The list of nodes only says whom to ask when one is gone.
pub(crate) struct Cluster {
    seeds: Vec<Arc<Node>>,
    /// As the Cluster last listed them: primaries first, and otherwise in no order.
    listed: Mutex<Vec<Arc<Node>>>,
    /// Every node that is in use, by name.
    nodes: Mutex<HashMap<String, Weak<Node>>>,
}

impl Cluster {
    pub(super) fn new(mut seeds: Vec<Arc<Node>>) -> Self {
        fastrand::shuffle(&mut seeds);
        let named = |node: &Arc<Node>| (node.name().to_owned(), Arc::downgrade(node));
        Self {
            nodes: Mutex::new(seeds.iter().map(named).collect()),
            listed: Mutex::default(),
            seeds,
        }
    }

    /// The node at a `HOST:PORT` that `source` named.
    pub(super) fn named_by(&self, source: &Node, address: &str) -> Result<Arc<Node>> {
        let (host, port) = address.rsplit_once(':').ok_or_else(unexpected)?;
        let port = port.parse().map_err(|_| unexpected())?;
        Ok(self.member(source, host.trim_matches(['[', ']']), port))
    }

    fn member(&self, source: &Node, host: &str, port: u16) -> Arc<Node> {
        let new = source.sibling(host, port);
        let mut nodes = self.nodes.lock();
        let known = nodes.entry(new.name().to_owned()).or_default();
        let node = known.upgrade().unwrap_or_else(|| Arc::new(new));
        *known = Arc::downgrade(&node);
        node.server.has_left.store(false, Relaxed);
        node
    }

    /// Asks around. A node that knows of no epoch as late as `epoch` is not believed.
    pub(super) async fn owner_of(&self, key: &str, epoch: u64) -> Result<Arc<Node>> {
        let mut nodes = self.listed.lock().clone();
        nodes.extend(self.seeds.iter().cloned());
        keep_first_of_each(&mut nodes);
        let mut waiting = nodes.iter().map(|node| self.ask(node, key, epoch));
        let mut asking: FuturesUnordered<_> = waiting.by_ref().take(ASKED_AT_ONCE).collect();
        let mut errors = Vec::new();
        while let Some(answer) = asking.next().await {
            match answer {
                Ok(owner) => return Ok(owner),
                Err(error) => errors.push(error),
            }
            asking.extend(waiting.next());
        }
        Err(most_telling(errors))
    }

    /// Asks one node who owns `key`, and who is in the Cluster.
    pub(super) async fn ask(&self, node: &Arc<Node>, key: &str, epoch: u64) -> Result<Arc<Node>> {
        let mut commands = redis::pipe();
        commands.add_command(View::question());
        commands.cmd("CLUSTER").arg("SLOTS").cmd("TYPE").arg(key);
        let asked = Instant::now();
        let replies = node.ask(&commands).await?;
        let [view, slots, probe] = replies.as_slice() else {
            return Err(unexpected());
        };
        let view = node
            .server
            .take_view(view, asked)
            .map_err(Refusal::into_error)?;
        if view.latest_epoch() < epoch {
            let message = format!("Redis at {} has missed a failover", node.name());
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        if let Some(ranges @ [_, ..]) = slots.as_sequence() {
            self.learn(node, ranges);
        }
        let Value::ServerError(error) = probe else {
            return Ok(node.clone());
        };
        match Refusal::of(error, node.name()) {
            Refusal::Moved(owner) => self.named_by(node, &owner),
            Refusal::Ask(_) => Ok(node.clone()),
            other => Err(other.into_error()),
        }
    }

    /// The owners of all slots, as `source` knows them.
    pub(super) async fn primaries(&self, source: &Node) -> Result<Vec<Arc<Node>>> {
        let slots = source
            .ask(redis::pipe().cmd("CLUSTER").arg("SLOTS"))
            .await?;
        let ranges = slots
            .first()
            .and_then(Value::as_sequence)
            .ok_or_else(unexpected)?;
        let owner = |range: &Value| self.in_slots(source, range.as_sequence()?.get(2)?);
        let owners: Option<_> = ranges.iter().map(owner).collect();
        let mut owners = owners.ok_or_else(unexpected)?;
        keep_first_of_each(&mut owners);
        Ok(owners)
    }

    /// A node as `CLUSTER SLOTS` describes it.
    fn in_slots(&self, source: &Node, server: &Value) -> Option<Arc<Node>> {
        let [host, port, ..] = server.as_sequence()? else {
            return None;
        };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        let port = redis::from_redis_value_ref(port).ok()?;
        Some(self.member(source, &host.unwrap_or_default(), port))
    }

    /// Takes the nodes from a reply to `CLUSTER SLOTS`.
    fn learn(&self, source: &Node, ranges: &[Value]) {
        let ranges = ranges.iter().filter_map(Value::as_sequence);
        let servers = ranges.flat_map(|range| range.iter().skip(2).enumerate());
        let mut servers: Vec<_> = servers.collect();
        fastrand::shuffle(&mut servers);
        servers.sort_by_key(|(rank, _)| *rank > 0);
        let nodes = (servers.into_iter()).filter_map(|(_, server)| self.in_slots(source, server));

        let mut listed = self.listed.lock();
        let before = std::mem::replace(&mut *listed, nodes.collect());
        let names = keep_first_of_each(&mut listed);
        for node in before.into_iter().filter(|it| !names.contains(it.name())) {
            node.server.has_left.store(true, Relaxed);
        }
        self.nodes.lock().retain(|_, node| node.strong_count() > 0);
    }
}

/// Removes repeats, and gives the names.
fn keep_first_of_each(nodes: &mut Vec<Arc<Node>>) -> HashSet<String> {
    let mut names = HashSet::new();
    nodes.retain(|node| names.insert(node.name().to_owned()));
    names
}
