use super::deployment::most_telling;
use super::refusal::Refusal;
use super::{Node, unexpected};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Value;
use std::collections::HashMap;
use std::sync::Arc;

/// How many nodes are asked at once who owns a key.
const ASKED_AT_ONCE: usize = 3;

/// The known nodes of a Cluster.
///
/// Routing rests on redirections alone, since `CLUSTER SLOTS` may be denied. That only adds nodes
/// to ask when the seeds are gone.
pub(crate) struct Cluster {
    seeds: Vec<Arc<Node>>,
    nodes: Mutex<HashMap<String, Arc<Node>>>,
}

impl Cluster {
    pub(super) fn new(seeds: Vec<Arc<Node>>) -> Self {
        let named = seeds.iter().map(|it| (it.name().to_owned(), it.clone()));
        let nodes = Mutex::new(named.collect());
        Self { seeds, nodes }
    }

    /// The node at a `HOST:PORT` that `source` named.
    pub(super) fn named_by(&self, source: &Node, address: &str) -> Result<Arc<Node>> {
        let (host, port) = address.rsplit_once(':').ok_or_else(unexpected)?;
        let port = port.parse().map_err(|_| unexpected())?;
        Ok(self.node(source, host.trim_matches(['[', ']']), port))
    }

    fn node(&self, source: &Node, host: &str, port: u16) -> Arc<Node> {
        let node = source.sibling(host, port);
        let mut nodes = self.nodes.lock();
        let known = nodes.entry(node.name().to_owned());
        known.or_insert_with(|| Arc::new(node)).clone()
    }

    pub(super) async fn owner_of(&self, key: &str) -> Result<Arc<Node>> {
        let mut nodes: Vec<_> = self.nodes.lock().values().cloned().collect();
        fastrand::shuffle(&mut nodes);
        let mut waiting = nodes.iter().map(|node| self.ask(node, key));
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

    async fn ask(&self, node: &Arc<Node>, key: &str) -> Result<Arc<Node>> {
        let mut commands = redis::pipe();
        commands.cmd("CLUSTER").arg("SLOTS").cmd("TYPE").arg(key);
        let replies = node.ask(&commands).await?;
        let [slots, probe] = replies.as_slice() else {
            return Err(unexpected());
        };
        match slots {
            Value::Array(ranges) => self.learn(node, ranges),
            Value::ServerError(error) if error.to_string().contains("cluster support disabled") => {
                let message = format!("Redis at {} is not a Cluster: use redis://", node.name());
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => {}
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

    /// Takes the nodes from a reply to `CLUSTER SLOTS`, and forgets the others that are not in use.
    fn learn(&self, source: &Node, ranges: &[Value]) {
        let servers = ranges.iter().filter_map(Value::as_sequence);
        let servers = servers.flat_map(|range| range.iter().skip(2));
        let listed = servers.filter_map(|server| {
            let [host, port, ..] = server.as_sequence()? else {
                return None;
            };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            let port = redis::from_redis_value_ref(port).ok()?;
            Some(self.node(source, &host.unwrap_or_default(), port))
        });
        let _in_use: Vec<_> = listed.chain(self.seeds.iter().cloned()).collect();
        let mut nodes = self.nodes.lock();
        nodes.retain(|_, node| Arc::strong_count(node) > 1);
    }
}
