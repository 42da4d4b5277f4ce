//! Reads the keys of a survey or an expiry many at a time, where the server can.

use crate::record::Record;
use crate::shard::Shard;
use std::collections::HashMap;

pub(super) const KEYS_PER_BATCH: usize = 128;
/// Fewer are not worth the barrier that a batch needs with replicas.
const FEWEST_KEYS: usize = 8;

/// Each key with its newest message, if one request gave that. The rest must be read singly.
pub(super) async fn with_newest<Key: AsRef<str>>(
    shard: &Shard,
    keys: Vec<Key>,
) -> Vec<(Key, Option<Record>)> {
    let subjects = Vec::from_iter(keys.iter().map(Key::as_ref));
    let mut newest = read(shard, &subjects).await.unwrap_or_default();
    let pair = |key: Key| {
        let record = newest.remove(key.as_ref());
        (key, record)
    };
    keys.into_iter().map(pair).collect()
}

async fn read(shard: &Shard, subjects: &[&str]) -> Option<HashMap<String, Record>> {
    let (facts, until) = (shard.facts(), shard.deadline());
    if subjects.len() < FEWEST_KEYS || !facts.config.allow_direct || facts.server < [2, 11, 0] {
        return None;
    }
    let barrier = shard.barrier(until).await.ok()?;
    let batch = shard.vouched_batch(subjects, barrier, until).await?;
    Some(
        batch
            .into_iter()
            .map(|it| (it.subject, it.record))
            .collect(),
    )
}
