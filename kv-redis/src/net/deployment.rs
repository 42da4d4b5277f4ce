use super::cluster::Cluster;
use super::sentinel::Sentinels;
use super::{Link, Node};
use kv_core::Result;
use redis::ConnectionInfo;
use std::sync::Arc;
use std::time::Duration;

/// Where the servers are, as the user describes it. No list is empty.
#[derive(Debug, Clone)]
pub(crate) enum Topology {
    Single(ConnectionInfo),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        name: String,
        /// The settings for the primary, with some other address.
        primary: ConnectionInfo,
    },
    Cluster(Vec<ConnectionInfo>),
}

/// The servers, and how to find the one that holds a key.
pub(crate) enum Deployment {
    Single(Arc<Node>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Deployment {
    /// A link to the server that holds `key`.
    pub(crate) async fn find(topology: Topology, key: &str, timeout: Duration) -> Result<Link> {
        let node = |info| Arc::new(Node::new(info, timeout));
        let deployment = match topology {
            Topology::Single(info) => Self::Single(node(info)),
            Topology::Cluster(seeds) => {
                Self::Cluster(Cluster::new(seeds.into_iter().map(node).collect()))
            }
            Topology::Sentinel {
                sentinels,
                name,
                primary,
            } => {
                let sentinels = sentinels.into_iter().map(node).collect();
                Self::Sentinel(Sentinels::new(sentinels, name, node(primary)))
            }
        };
        let holder = deployment.locate(key).await?;
        Ok(Link::new(Arc::new(deployment), holder, key))
    }

    /// Asks who holds `key` now.
    pub(super) async fn locate(&self, key: &str) -> Result<Arc<Node>> {
        match self {
            Self::Single(node) => Ok(node.clone()),
            Self::Sentinel(sentinels) => sentinels.primary().await,
            Self::Cluster(cluster) => cluster.owner_of(key).await,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Single(_) => "standalone",
            Self::Sentinel(_) => "sentinel",
            Self::Cluster(_) => "cluster",
        }
    }
}

/// Of several servers' errors, the one that waiting will not cure.
pub(super) fn most_telling(errors: Vec<kv_core::Error>) -> kv_core::Error {
    let telling = errors.into_iter().min_by_key(kv_core::Error::is_transient);
    telling.unwrap_or_else(|| kv_core::Error::invalid("no Redis server was named"))
}
