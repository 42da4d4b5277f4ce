//! What `info` says about a bucket.

use crate::compaction::Ledger;
use crate::facts::Facts;
use crate::jetstream::Attempt;
use crate::label::FORMAT;
use crate::shard::Shard;
use crate::streams::{Part, Streams};
use kv_core::{Error, ErrorKind, Info};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

pub(crate) async fn describe(streams: &Streams, until: Instant) -> Attempt<Info> {
    let cluster = &streams.cluster;
    let mut details = details_of(cluster, "", until).await?;
    // Whoever may not see the scopes' stream can still use the cluster scope.
    let scopes = match streams
        .holding(Part::Scopes, until)
        .await
        .map_err(Error::from)
    {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
        scopes => scopes?,
    };
    let is_in_place = scopes.is_some_and(|shard| shard.stream.part == Part::Cluster);
    let own = scopes.filter(|_| !is_in_place);
    if let Some(own) = own {
        details.extend(details_of(own, "scopes_", until).await?);
    }
    let facts = cluster.facts();
    // Locks compare this with their records' times.
    let mut info = Info::new("nats", own.unwrap_or(cluster).now(until).await?);
    info.server_version = Some(cluster.stream.link.server_version());
    info.format_version = Some(if is_in_place { 1 } else { FORMAT });
    info.history = facts.label.map(|label| label.history);
    let max_payload = cluster.stream.link.current().client.max_payload();
    let max_message = usize::try_from(facts.config.max_msg_size)
        .ok()
        .filter(|it| *it > 0);
    info.max_value_bytes = Some(max_payload.min(max_message.unwrap_or(max_payload)));
    info.warnings = warnings(&facts, cluster.settings.sync_interval);
    let obstacle = streams.obstacle().filter(|_| is_in_place);
    let exposed = |cause| format!("stock tools can still remove scopes and locks: {cause}");
    info.warnings.extend(obstacle.map(exposed));
    let lone = streams.shards().filter(|shard| {
        let facts = shard.facts();
        facts.clustered && !facts.is_replicated() && shard.settings.shape.replicas != Some(1)
    });
    info.warnings.extend(lone.map(|shard| {
        format!(
            "{0} has one replica, and is lost with that server's disk: run `nats stream edit {0} \
             --replicas 3`, or add replicas=1 to the URL",
            shard.stream.name
        )
    }));
    let troubles = streams.shards().filter_map(|it| it.trouble.lock().clone());
    info.warnings.extend(troubles);
    info.details = details;
    Ok(info)
}

async fn details_of(
    shard: &Shard,
    prefix: &str,
    until: Instant,
) -> Attempt<BTreeMap<String, String>> {
    let (facts, stream) = shard.refresh(until).await?;
    let horizon = Ledger::read(shard, until).await?.horizon;
    let (config, state) = (&facts.config, stream.state);
    let details = [
        ("stream", shard.stream.name.clone()),
        ("replicas", config.num_replicas.to_string()),
        ("storage", config.storage.clone()),
        ("messages", state.messages.to_string()),
        ("bytes", state.bytes.to_string()),
        ("subjects", state.num_subjects.to_string()),
        ("last_sequence", state.last_seq.to_string()),
        ("horizon", horizon.to_string()),
    ];
    let named = details.map(|(name, value)| ([prefix, name].concat(), value));
    Ok(named.into())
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
        (flushes_late && facts.label.is_some() && facts.is_deep() && !facts.can_drop_markers())
            .then(|| {
                format!(
                    "one delete marker per dead key stays for over {interval}, until compaction's \
                 copies of older entries are on disk"
                )
            }),
        facts.label.is_none().then(|| {
            "another tool created this bucket, so its cluster scope is not compacted: a marker \
             stays for each dead key; `kv maintain --upgrade` takes it over"
                .to_owned()
        }),
        facts.is_capped().then(|| {
            format!(
                "the bucket's history is {depth} per key, so a watch may get only a key's latest \
                 values, and an old value can be unknown"
            )
        }),
        (facts.label.is_some() && !facts.is_deep()).then(|| {
            "one delete marker per dead key stays while any live entry is older, because removing \
             it is not crash-safe, and entries are not copied forward under the bucket's limits"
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
