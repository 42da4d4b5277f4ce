use crc16::{State, XMODEM};
use kv_core::{Bucket, Scope};

const SLOTS: usize = 16_384;
/// How far past its ideal slot a shard may lie.
const SLACK: usize = 64;

/// The five Redis keys of one shard. They share a hash tag, and so a Cluster slot.
#[derive(Debug, Clone)]
pub(crate) struct Keys([String; 5]);

impl Keys {
    pub(crate) fn new(bucket: &Bucket, shard: usize, shards: usize) -> Self {
        let tag = hash_tag(bucket, shard, shards);
        Self(
            ["data", "index", "expiry", "log", "values"].map(|part| format!("kv:{{{tag}}}:{part}")),
        )
    }

    /// Matches the first key of each bucket, and some others.
    pub(crate) const OF_ANY_BUCKET: &str = "kv:{*:0}:data";

    /// The bucket whose first key this is.
    pub(crate) fn bucket_of(key: &[u8]) -> Option<Bucket> {
        let name = key.strip_prefix(b"kv:{")?.strip_suffix(b":0}:data")?;
        str::from_utf8(name).ok()?.parse().ok()
    }

    pub(crate) fn all(&self) -> &[String] {
        &self.0
    }

    pub(crate) fn data(&self) -> &str {
        &self.0[0]
    }

    pub(crate) fn log(&self) -> &str {
        &self.0[3]
    }

    pub(crate) fn values(&self) -> &str {
        &self.0[4]
    }
}

/// The first shard's tag does not depend on the count, which it stores. The others take the first
/// suffix that spaces them evenly round the slots, so that three shards find three nodes.
pub(super) fn hash_tag(bucket: &Bucket, shard: usize, shards: usize) -> String {
    let first = format!("{bucket}:0");
    if shard == 0 {
        return first;
    }
    let ideal = (slot_of(&first) + shard * SLOTS / shards) % SLOTS;
    let mut tags = (0..u32::MAX).map(|suffix| format!("{bucket}:{shard}:{suffix}"));
    tags.find(|tag| (slot_of(tag) + SLOTS - ideal) % SLOTS < SLACK)
        .unwrap_or_else(|| format!("{bucket}:{shard}"))
}

pub(super) fn slot_of(tag: &str) -> usize {
    usize::from(State::<XMODEM>::calculate(tag.as_bytes())) % SLOTS
}

/// The shard that holds a scope.
pub(crate) fn shard_of(scope: &Scope, shards: usize) -> usize {
    match shards {
        1 => 0,
        _ => usize::from(State::<XMODEM>::calculate(scope.encoded())) % shards,
    }
}

/// A key's field in the data hash, and its member in the sorted sets.
pub(crate) fn address(scope: &Scope, key: &str) -> Vec<u8> {
    [scope.encoded(), key.as_bytes()].concat()
}
