//! What the servers say about themselves.

use crate::format::VERSION;
use crate::net::{Deployment, Node, field};
use crate::read::Snapshot;
use crate::shard::Shard;
use futures::future::try_join_all;
use kv_core::{Info, Result};
use redis::InfoDict;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) async fn describe(shards: &[Arc<Shard>]) -> Result<Info> {
    // Reading each shard also finds its server.
    let reading = shards.iter().map(|it| Snapshot::of(it, it.effort()));
    let snapshots = try_join_all(reading).await?;
    let (first, settings) = (&shards[0], &shards[0].settings);
    let nodes = shards.iter().map(|shard| shard.link.node());
    let nodes: BTreeMap<_, _> = nodes.map(|it| (it.name().to_owned(), it)).collect();

    let mut info = Info::new("redis", snapshots[0].now);
    info.format_version = Some(VERSION.into());
    info.history = Some(*settings.history.lock());
    let names: Vec<_> = nodes.keys().map(String::as_str).collect();
    let details = [
        ("deployment", first.link.deployment().name().to_owned()),
        ("servers", names.join(", ")),
        ("durability", settings.durability.to_string()),
        ("shards", shards.len().to_string()),
        ("wait_replicas", settings.wait_replicas.to_string()),
    ];
    info.details = details.map(|(name, text)| (name.to_owned(), text)).into();

    let servers = try_join_all(nodes.values().map(|node| Server::ask(node))).await?;
    let mut fails_over = matches!(first.link.deployment(), Deployment::Sentinel(_));
    for (server, name) in servers.into_iter().zip(names) {
        let warnings = server.warnings().into_iter();
        info.warnings
            .extend(warnings.map(|it| format!("Redis at {name} {it}")));
        fails_over |= server.number("connected_slaves") > 0;
        info.server_version = info.server_version.or(server.version);
        if let Some(product) = server.product {
            info.details.insert("server".to_owned(), product);
        }
    }
    if fails_over {
        let warning = "replication is asynchronous: a failover can lose acknowledged writes, and \
                       grant a lock twice; wait_replicas makes that less likely";
        info.warnings.push(warning.to_owned());
    }
    Ok(info)
}

struct Server {
    product: Option<String>,
    version: Option<String>,
    is_replica: bool,
    /// `None` if the user may not run `INFO`.
    facts: Option<InfoDict>,
}

impl Server {
    async fn ask(node: &Node) -> Result<Self> {
        let replies = node
            .ask(redis::pipe().cmd("HELLO").arg(3).cmd("INFO"))
            .await?;
        let hello = |name| field(replies.first()?, name);
        let facts = replies.last().map(redis::from_redis_value_ref);
        Ok(Self {
            product: hello("server"),
            version: hello("version"),
            is_replica: hello("role").as_deref() == Some("replica"),
            facts: facts.and_then(Result::ok),
        })
    }

    fn number(&self, name: &str) -> u64 {
        let number = self.facts.as_ref().and_then(|facts| facts.get(name));
        number.unwrap_or(0)
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.is_replica {
            warnings.push("is a replica: reads may be stale, and writes are refused".to_owned());
        }
        let Some(facts) = &self.facts else {
            warnings.push("denies INFO, so its persistence and eviction are unknown".to_owned());
            return warnings;
        };
        let policy: String = facts.get("maxmemory_policy").unwrap_or_default();
        if policy.starts_with("allkeys") {
            warnings.push(format!(
                "has maxmemory-policy {policy}, so eviction can remove a whole shard: use noeviction"
            ));
        }
        let is_old = self.version.as_ref().is_some_and(|it| it.starts_with("6."));
        if is_old && facts.contains_key(&"min_slaves_good_slaves") {
            let warning = "may ignore min-replicas-to-write in scripts, and so for every write of \
                           this store: use Redis 7 or later";
            warnings.push(warning.to_owned());
        }
        if self.number("aof_enabled") == 0 {
            let warning =
                "has appendonly off, so a restart loses the writes since its last snapshot";
            warnings.push(warning.to_owned());
        }
        warnings
    }
}
