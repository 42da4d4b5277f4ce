//! Who belongs to a Cluster.

use super::refusal::Refusal;
use super::replicas::Monitored;
use super::unexpected;
use kv_core::{Error, ErrorKind};
use parking_lot::Mutex;
use redis::{Cmd, Value};
use std::collections::HashMap;

/// A Cluster as one of its nodes sees it.
pub(super) struct View {
    myself: Member,
    others: Vec<Member>,
}

struct Member {
    id: String,
    is_myself: bool,
    /// Only a majority of primaries can say so, and so no node that is cut off.
    has_failed: bool,
    follows: String,
    epoch: u64,
    has_slots: bool,
}

impl View {
    pub(super) fn question() -> Cmd {
        redis::cmd("CLUSTER").arg("NODES").clone()
    }

    pub(super) fn read(reply: &Value, server: &str) -> Result<Self, Refusal> {
        if let Value::ServerError(error) = reply {
            return Err(Refusal::of(error, server));
        }
        let text = redis::from_redis_value_ref::<String>(reply).unwrap_or_default();
        let mut others: Vec<_> = text.lines().filter_map(Member::read).collect();
        let myself = others.iter().position(|it| it.is_myself);
        let myself = others.swap_remove(myself.ok_or_else(|| Refusal::Denied(unexpected()))?);
        Ok(Self { myself, others })
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.others.iter().chain([&self.myself])
    }

    /// Zero for a node without slots, whose epoch may leave the Cluster with it.
    pub(super) fn own_epoch(&self) -> u64 {
        self.myself.epoch * u64::from(self.myself.has_slots)
    }

    /// Each promotion takes an epoch above all others.
    pub(super) fn latest_epoch(&self) -> u64 {
        self.members().map(|it| it.epoch).max().unwrap_or(0)
    }

    pub(super) fn own_replicas(&self) -> Monitored {
        let mut replicas = Monitored::default();
        for replica in self.members().filter(|it| it.follows == self.myself.id) {
            match replica.has_failed {
                true => replicas.down += 1,
                false => replicas.up += 1,
            }
        }
        replicas
    }
}

impl Member {
    fn read(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().take(9).collect();
        let [id, _, flags, follows, _, _, epoch, _, slots @ ..] = words.as_slice() else {
            return None;
        };
        let is = |flag| flags.split(',').any(|it| it == flag);
        Some(Self {
            id: (*id).to_owned(),
            is_myself: is("myself"),
            has_failed: is("fail"),
            follows: (*follows).to_owned(),
            epoch: epoch.parse().ok()?,
            has_slots: !slots.is_empty(),
        })
    }
}

/// The ids of our Cluster's nodes as last seen, and whether each had slots. A Cluster has no id of
/// its own.
#[derive(Default)]
pub(super) struct Members(Mutex<HashMap<String, bool>>);

impl Members {
    /// Refuses the view of a node in another Cluster.
    pub(super) fn admit(&self, view: &View, server: &str) -> Result<(), Refusal> {
        let mut known = self.0.lock();
        // A node keeps its id when it moves to another Cluster, but gives up its slots first.
        let is_ours = view.others.iter().any(|it| known.contains_key(&it.id))
            || (view.myself.has_slots && known.get(&view.myself.id) == Some(&true));
        if !is_ours && !known.is_empty() {
            let message = format!(
                "Redis at {server} is not in the Cluster that this store was opened on: if that \
                 was built anew, open the store again"
            );
            return Err(Refusal::NotNow(Error::new(ErrorKind::Unavailable, message)));
        }
        // A node that has not joined yet knows too little.
        if view.members().any(|it| it.has_slots) {
            let members = view.members().map(|it| (it.id.clone(), it.has_slots));
            *known = members.collect();
        }
        Ok(())
    }
}
