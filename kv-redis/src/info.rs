//! What the servers say about themselves.

use crate::Durability;
use crate::format::VERSION;
use crate::net::Deployment;
use crate::read::Snapshot;
use crate::shard::Shard;
use futures::future::try_join_all;
use kv_core::{Info, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) async fn describe(shards: &[Arc<Shard>]) -> Result<Info> {
    // Reading each shard also finds its server.
    let reading = shards.iter().map(|it| Snapshot::of(it, it.effort()));
    let snapshots = try_join_all(reading).await?;
    let (deployment, settings) = (shards[0].link.deployment(), &shards[0].settings);
    let nodes = shards.iter().map(|shard| shard.link.node());
    let nodes: BTreeMap<_, _> = nodes.map(|it| (it.name().to_owned(), it)).collect();
    let profiles = try_join_all(nodes.values().map(|node| node.profile())).await?;

    let mut info = Info::new("redis", snapshots[0].now);
    info.format_version = Some(snapshots[0].state.map_or(VERSION, |it| it.version).into());
    info.history = Some(*settings.history.lock());
    info.server_version = profiles[0].version();
    let names: Vec<_> = nodes.keys().map(String::as_str).collect();
    let awaited = nodes.values().map(|it| it.awaited_replicas().to_string());
    let details = [
        ("deployment", deployment.name().to_owned()),
        ("server", profiles[0].product().unwrap_or_default()),
        ("servers", names.join(", ")),
        ("durability", settings.durability.to_string()),
        ("shards", shards.len().to_string()),
        ("wait_replicas", Vec::from_iter(awaited).join(", ")),
    ];
    info.details = details.map(|(name, text)| (name.to_owned(), text)).into();
    info.warnings = profiles.iter().flat_map(|it| it.warnings()).collect();
    if settings.durability == Durability::None && !matches!(deployment, Deployment::Single(_)) {
        let warning = "with durability=none, a failover can lose acknowledged writes and grant a \
                       lock twice";
        info.warnings.push(warning.to_owned());
    }
    Ok(info)
}
