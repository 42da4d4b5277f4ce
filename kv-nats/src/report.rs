//! What `info` says about a bucket.

use crate::bucket::Bucket;
use crate::compaction::Ledger;
use crate::facts::{FORMAT, Facts};
use crate::jetstream::Attempt;
use kv_core::Info;
use std::time::Duration;
use tokio::time::Instant;

pub(crate) async fn describe(bucket: &Bucket, until: Instant) -> Attempt<Info> {
    let (facts, stream) = bucket.refresh(until).await?;
    let horizon = Ledger::read(bucket, until).await?.horizon;
    let mut info = Info::new("nats", bucket.now(until).await?);
    info.server_version = Some(bucket.stream.link.server_version());
    info.format_version = Some(FORMAT);
    info.history = facts.label.map(|label| label.history);
    info.warnings = warnings(&facts, bucket.sync_interval);
    let (config, state) = (&facts.config, stream.state);
    let details = [
        ("stream", bucket.stream.name.clone()),
        ("replicas", config.num_replicas.to_string()),
        ("storage", config.storage.clone()),
        ("messages", state.messages.to_string()),
        ("bytes", state.bytes.to_string()),
        ("subjects", state.num_subjects.to_string()),
        ("last_sequence", state.last_seq.to_string()),
        ("horizon", horizon.to_string()),
    ];
    info.details = details.map(|(name, value)| (name.to_owned(), value)).into();
    Ok(info)
}

fn warnings(facts: &Facts, sync_interval: Duration) -> Vec<String> {
    let config = &facts.config;
    let depth = config.max_msgs_per_subject;
    let flushes_late = !sync_interval.is_zero() && config.storage != "memory";
    let interval = humantime::format_duration(sync_interval);
    let cases = [
        flushes_late.then(|| {
            format!(
                "a power cut can lose up to {interval} of writes: set `sync_interval: always` on \
                 the server (2.10 or later), and add sync_interval=always to the URL"
            )
        }),
        (flushes_late && facts.is_native() && !facts.can_drop_markers()).then(|| {
            format!(
                "one delete marker per dead key stays for over {interval}, until compaction's \
                 copies of older entries are on disk"
            )
        }),
        facts.label.is_none().then(|| {
            "another tool created this bucket, so it is not compacted: deleted keys and overdue \
             entries stay; `kv maintain --upgrade` takes it over"
                .to_owned()
        }),
        facts.is_capped().then(|| {
            format!(
                "the bucket's history is {depth} per key, so a watch can lag when a key is \
                 overwritten quickly, and an old value can be unknown"
            )
        }),
        (facts.label.is_some() && !facts.is_native()).then(|| {
            "one delete marker per dead key stays while any live entry is older, because removing \
             it is not crash-safe, and an upgraded bucket's entries are not copied forward"
                .to_owned()
        }),
        facts.max_age().map(|age| {
            format!(
                "the bucket's max_age removes every entry {age:?} after its last write, whatever \
                 its TTL; a longer TTL is refused"
            )
        }),
        facts.evicts().then(|| {
            "at its size limit the bucket discards its oldest entries, live or not".to_owned()
        }),
        (config.max_bytes > 0 && !facts.evicts()).then(|| {
            let limit = config.max_bytes;
            format!("the bucket refuses writes, even deletes, once it holds {limit} bytes")
        }),
        (config.max_msg_size > 0).then(|| {
            let limit = config.max_msg_size;
            format!("the bucket's max_value_size is {limit} bytes, which includes headers")
        }),
        (config.storage == "memory").then(|| {
            "the bucket is stored in memory, and is lost when its servers stop".to_owned()
        }),
    ];
    cases.into_iter().flatten().collect()
}
