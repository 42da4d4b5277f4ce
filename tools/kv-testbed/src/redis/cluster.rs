use anyhow::{Context, Result, ensure};

use super::server::{ADMIN, Role};
use super::{Redis, RedisBuilder, Reply};
use crate::{url, wait_for};

const NODES: usize = 3;
const SLOTS: usize = 16_384;

/// A Redis Cluster of three primaries, which start with a third of the slots each.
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

    /// The store URL.
    pub fn url(&self) -> String {
        let hosts = url::join(self.nodes.iter().map(Redis::public_address), ",");
        format!("redis+cluster://{}{hosts}", self.nodes[0].login())
    }

    /// The three servers.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// Waits until every node serves requests, and knows who has each slot.
    pub fn wait_until_settled(&self) -> Result<()> {
        wait_for("the Cluster to form", || {
            self.nodes.iter().try_for_each(|node| {
                let expect = |field, value| node.expect(&["CLUSTER", "INFO"], field, value);
                expect("cluster_state", "ok")?;
                // Where full coverage is not required, a node is `ok` before it knows the others.
                expect("cluster_slots_assigned", &SLOTS.to_string())
            })
        })
    }

    /// The slot of a Redis key.
    pub fn slot_of(&self, key: &str) -> Result<u16> {
        let slot = self.nodes[0].command(&["CLUSTER", "KEYSLOT", key])?;
        Ok(slot
            .integer()
            .context("KEYSLOT gave no number")?
            .try_into()?)
    }

    /// The slots that hold keys, in order.
    pub fn occupied_slots(&self) -> Result<Vec<u16>> {
        let mut slots = Vec::new();
        for node in &self.nodes {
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
        let ranges = self.nodes[0].command(&["CLUSTER", "SLOTS"])?;
        let port = ranges.items().iter().find_map(|range| {
            let [first, last, owner, ..] = range.items() else {
                return None;
            };
            let covers = (first.integer()?..=last.integer()?).contains(&slot.into());
            owner.items().get(1)?.integer().filter(|_| covers)
        });
        self.nodes
            .iter()
            .position(|node| port == Some(node.public_address().port().into()))
            .with_context(|| format!("slot {slot} has no owner"))
    }

    /// Moves `slot` and its keys to the next node, as resharding does. It calls `after_each_key`
    /// whenever one key has moved, while the slot is split between two nodes.
    pub fn migrate_slot(&self, slot: u16, mut after_each_key: impl FnMut()) -> Result<()> {
        let owner = self.owner_of(slot)?;
        let [source, target, bystander] = [0, 1, 2].map(|n| &self.nodes[(owner + n) % NODES]);
        let slot = slot.to_string();
        let set_slot = |node: &Redis, state: &str, other: &Redis| {
            let id = other.command(&["CLUSTER", "MYID"])?;
            node.command(&[
                "CLUSTER",
                "SETSLOT",
                &slot,
                state,
                id.text().unwrap_or_default(),
            ])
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
