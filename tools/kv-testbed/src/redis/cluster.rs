use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::server::{ADMIN, Role};
use super::{Redis, RedisBuilder, Reply};
use crate::{url, wait_for};

const NODES: usize = 3;
const SLOTS: usize = 16_384;

/// A Redis Cluster of three primaries, which start with a third of the slots each, and
/// their replicas if it has any.
#[derive(Debug)]
pub struct RedisCluster {
    nodes: Vec<Redis>,
}

impl RedisCluster {
    /// Starts a Cluster with the default settings; see [`RedisBuilder::start_cluster`].
    pub fn start() -> Result<Self> {
        Redis::builder().start_cluster()
    }

    pub(super) fn launch(settings: RedisBuilder) -> Result<Self> {
        let nodes: Vec<_> = (0..NODES)
            .map(|_| settings.clone().launch(Role::ClusterNode))
            .collect::<Result<_>>()?;
        for (index, node) in nodes.iter().enumerate() {
            let slots = index * SLOTS / NODES..(index + 1) * SLOTS / NODES;
            let mut command = vec!["CLUSTER".to_owned(), "ADDSLOTS".to_owned()];
            command.extend(slots.map(|slot| slot.to_string()));
            node.command(&command)?;
            node.command(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()])?;
            for earlier in &nodes[..index] {
                node.command(&[
                    "CLUSTER",
                    "MEET",
                    "127.0.0.1",
                    &earlier.port.number().to_string(),
                ])?;
            }
        }
        let cluster = Self { nodes };
        cluster.wait_until_settled()?;
        Ok(cluster)
    }

    pub(super) fn launch_replicated(settings: RedisBuilder) -> Result<Self> {
        // A replica may be promoted however long its link has been down.
        let settings =
            settings.config("cluster-node-timeout 2000\ncluster-replica-validity-factor 0");
        let mut cluster = Self::launch(settings.clone())?;
        for index in 0..NODES {
            let replica = settings.clone().launch(Role::ClusterNode)?;
            for node in &cluster.nodes {
                replica.command(&[
                    "CLUSTER",
                    "MEET",
                    "127.0.0.1",
                    &node.port.number().to_string(),
                ])?;
            }
            cluster.nodes.push(replica);
            let (primary, replica) = (id_of(&cluster.nodes[index])?, &cluster.nodes[NODES + index]);
            wait_for("the replica to meet its primary", || {
                replica.command(&["CLUSTER", "REPLICATE", &primary])
            })?;
        }
        cluster.wait_until_settled()?;
        Ok(cluster)
    }

    /// The store URL.
    pub fn url(&self) -> String {
        let hosts = url::join(self.nodes.iter().map(Redis::public_address), ",");
        format!("redis+cluster://{}{hosts}", self.nodes[0].login())
    }

    /// The servers. The first three start as the primaries.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// Waits until every node serves requests, and knows who has each slot, and each replica has
    /// every write made so far.
    pub fn wait_until_settled(&self) -> Result<()> {
        wait_for("the Cluster to form", || {
            self.nodes.iter().try_for_each(|node| {
                let expect = |field, value| node.expect(&["CLUSTER", "INFO"], field, value);
                expect("cluster_state", "ok").with_context(|| view_of(node))?;
                // Where full coverage is not required, a node is `ok` before it knows the others.
                expect("cluster_slots_assigned", &SLOTS.to_string())
            })
        })?;
        if self.nodes.len() > NODES {
            self.wait_for_replicas()?;
        }
        Ok(())
    }

    fn wait_for_replicas(&self) -> Result<()> {
        let mut written = HashMap::new();
        wait_for("the replicas to catch up", || {
            for node in &self.nodes {
                let listing = node.command(&["CLUSTER", "NODES"])?;
                let listing = listing.text().unwrap_or_default();
                // A node that has just met a replica does not know yet whose it is.
                let healthy = listing.matches("slave").count() == NODES
                    && !listing.contains("slave -")
                    && !listing.contains("fail");
                ensure!(healthy, "a node sees\n{listing}");
            }
            let (primaries, replicas) = self.by_role()?;
            ensure!(primaries.len() == NODES, "a failover is under way");
            for primary in primaries {
                let (history, offset) = primary.replication_offset()?;
                written.entry(history).or_insert(offset);
            }
            replicas.into_iter().try_for_each(|replica| {
                replica.expect(&["INFO", "replication"], "master_link_status", "up")?;
                let (history, offset) = replica.replication_offset()?;
                let caught_up = written.get(&history).is_some_and(|&it| offset >= it);
                ensure!(caught_up, "a replica is behind");
                Ok(())
            })
        })
    }

    /// The running primaries and replicas, by their own account.
    fn by_role(&self) -> Result<(Vec<&Redis>, Vec<&Redis>)> {
        let (mut primaries, mut replicas) = (Vec::new(), Vec::new());
        for node in self.running() {
            match node.command(&["INFO", "replication"])?.field("role") {
                Some("master") => primaries.push(node),
                _ => replicas.push(node),
            }
        }
        Ok((primaries, replicas))
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.id().is_some())
    }

    fn ask_any(&self, command: &[&str]) -> Result<Reply> {
        let node = self.running().next().context("no node is running")?;
        node.command(command)
    }

    /// The replica of the server that owns `slot`.
    pub fn replica_of(&self, slot: u16) -> Result<&Redis> {
        let primary = self.nodes[self.owner_of(slot)?]
            .public_address()
            .port()
            .to_string();
        let follows = |node: &&Redis| {
            node.expect(&["INFO", "replication"], "master_port", &primary)
                .is_ok()
        };
        self.running()
            .find(follows)
            .with_context(|| format!("slot {slot} has no replica"))
    }

    /// Kills the server that owns `slot`, and waits until its replica has taken over. Returns the
    /// killed server, which rejoins as the replica if it is restarted.
    pub fn fail_over(&self, slot: u16) -> Result<&Redis> {
        let old = self.owner_of(slot)?;
        self.nodes[old].kill()?;
        wait_for("the replica to take over", || {
            ensure!(self.owner_of(slot)? != old, "the slot has not moved");
            (self.running())
                .try_for_each(|node| node.expect(&["CLUSTER", "INFO"], "cluster_state", "ok"))
        })?;
        Ok(&self.nodes[old])
    }

    /// The slot of a Redis key.
    pub fn slot_of(&self, key: &str) -> Result<u16> {
        let slot = self.ask_any(&["CLUSTER", "KEYSLOT", key])?;
        Ok(slot
            .integer()
            .context("KEYSLOT gave no number")?
            .try_into()?)
    }

    /// The slots that hold keys, in order.
    pub fn occupied_slots(&self) -> Result<Vec<u16>> {
        let mut slots = Vec::new();
        for node in self.running() {
            for key in node
                .command(&["KEYS", "*"])?
                .items()
                .iter()
                .filter_map(Reply::text)
            {
                slots.push(self.slot_of(key)?);
            }
        }
        slots.sort_unstable();
        slots.dedup();
        Ok(slots)
    }

    /// The index in [`nodes`](Self::nodes) of the server that owns `slot`.
    pub fn owner_of(&self, slot: u16) -> Result<usize> {
        let port = owner_port(&self.ask_any(&["CLUSTER", "SLOTS"])?, slot);
        self.nodes
            .iter()
            .position(|node| port == Some(node.public_address().port().into()))
            .with_context(|| format!("slot {slot} has no owner"))
    }

    /// Has each primary take back the slots that it lacks an owner for, and that another node says
    /// are its own. Gossip never mends that, so an operator must.
    pub fn reclaim_slots(&self) -> Result<()> {
        let slots_of = |node: &Redis| node.command(&["CLUSTER", "SLOTS"]);
        let views: Vec<_> = self.running().map(slots_of).collect::<Result<_>>()?;
        for primary in self.by_role()?.0 {
            let (own, port) = (slots_of(primary)?, primary.public_address().port().into());
            for slot in (0..SLOTS as u16).filter(|slot| owner_port(&own, *slot).is_none()) {
                if views
                    .iter()
                    .any(|view| owner_port(view, slot) == Some(port))
                {
                    primary.command(&["CLUSTER", "ADDSLOTS", &slot.to_string()])?;
                }
            }
        }
        Ok(())
    }

    /// Moves `slot` and its keys to the next primary, as resharding does. It calls `after_each_key`
    /// whenever one key has moved, while the slot is split between two nodes.
    pub fn migrate_slot(&self, slot: u16, mut after_each_key: impl FnMut()) -> Result<()> {
        let owner = self.nodes[self.owner_of(slot)?].address();
        let (primaries, _) = self.by_role()?;
        let owner = primaries.iter().position(|node| node.address() == owner);
        let owner = owner.context("the slot's owner is no primary")?;
        let [source, target, bystander] =
            [0, 1, 2].map(|n| primaries[(owner + n) % primaries.len()]);
        let slot = slot.to_string();
        let set_slot = |node: &Redis, state: &str, other: &Redis| {
            node.command(&["CLUSTER", "SETSLOT", &slot, state, &id_of(other)?])
        };
        // The target claims the slot with an epoch above all that it knows of. If it has not yet
        // heard of the previous migration, that claim can lose.
        self.wait_for_one_epoch()?;
        set_slot(target, "IMPORTING", source)?;
        set_slot(source, "MIGRATING", target)?;
        let port = target.port.number().to_string();
        loop {
            let keys = source.command(&["CLUSTER", "GETKEYSINSLOT", &slot, "1"])?;
            let [Reply::Bytes(key)] = keys.items() else {
                break;
            };
            let command = [
                "MIGRATE",
                "127.0.0.1",
                &port,
                "",
                "0",
                "60000",
                "AUTH2",
                ADMIN,
                ADMIN,
            ];
            source.command(&[&command.map(str::as_bytes)[..], &[b"KEYS", key]].concat())?;
            after_each_key();
        }
        for node in [target, source, bystander] {
            set_slot(node, "NODE", target)?;
        }
        Ok(())
    }

    fn wait_for_one_epoch(&self) -> Result<()> {
        wait_for("the nodes to agree on epochs", || {
            let mut views = Vec::new();
            for node in &self.nodes {
                let listing = node.command(&["CLUSTER", "NODES"])?;
                let mut epochs: Vec<_> = (listing.text().unwrap_or_default().lines())
                    .filter_map(|line| line.split(' ').nth(6).map(str::to_owned))
                    .collect();
                epochs.sort();
                views.push(epochs);
            }
            ensure!(
                views.iter().all(|view| *view == views[0]),
                "they see {views:?}"
            );
            Ok(())
        })
    }
}

/// The port of the slot's owner, in a reply to `CLUSTER SLOTS`.
fn owner_port(ranges: &Reply, slot: u16) -> Option<i64> {
    ranges.items().iter().find_map(|range| {
        let [first, last, owner, ..] = range.items() else {
            return None;
        };
        let covers = (first.integer()?..=last.integer()?).contains(&slot.into());
        owner.items().get(1)?.integer().filter(|_| covers)
    })
}

/// Who has which slots, by one node's account.
fn view_of(node: &Redis) -> String {
    let listing = node.command(&["CLUSTER", "NODES"]).ok();
    let listing = listing.as_ref().and_then(Reply::text);
    format!("a node sees\n{}", listing.unwrap_or("nothing"))
}

fn id_of(node: &Redis) -> Result<String> {
    let id = node.command(&["CLUSTER", "MYID"])?;
    Ok(id.text().context("MYID gave no text")?.to_owned())
}
