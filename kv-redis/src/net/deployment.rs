use super::cluster::Cluster;
use super::node::Duty;
use super::place::Place;
use super::sentinel::Sentinels;
use super::{Link, Node};
use crate::Durability;
use kv_core::Result;
use kv_core::backend::{ConnectionMonitor, Tls};
use redis::{ConnectionAddr, ConnectionInfo};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// Where the servers are, as the user describes it.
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

impl Topology {
    /// The hosts that the user named for TLS.
    pub(crate) fn seed_names(&self) -> Vec<String> {
        let seeds = match self {
            Self::Single(server) => std::slice::from_ref(server),
            Self::Sentinel { sentinels, .. } => sentinels,
            Self::Cluster(seeds) => seeds,
        };
        let names = seeds.iter().filter_map(|seed| match seed.addr() {
            ConnectionAddr::TcpTls { host, .. } => Some(host.clone()),
            _ => None,
        });
        Vec::from_iter(names.collect::<BTreeSet<_>>())
    }
}

/// What a store asks of every server and connection.
pub(crate) struct Terms {
    pub(crate) timeout: Duration,
    pub(crate) durability: Durability,
    /// The user's `wait_replicas`.
    pub(crate) least_replicas: u32,
    /// Without it, TLS is left to the driver, with the settings of the user's own client.
    pub(crate) tls: Option<Tls>,
    /// The names that a server's certificate may have in place of its own address.
    pub(crate) seed_names: Vec<String>,
}

/// The servers, and how to find the one that holds a key.
pub(crate) enum Deployment {
    Single(Arc<Node>),
    Sentinel(Box<Sentinels>),
    Cluster(Cluster),
}

impl Deployment {
    /// A link to the server that holds `key`.
    pub(crate) async fn find(topology: Topology, key: &str, terms: Terms) -> Result<Link> {
        let terms = Arc::new(terms);
        let node = |info, duty| Node::new(info, terms.clone(), duty);
        let nodes = |all: Vec<_>, duty: Duty| {
            let each = |info| Arc::new(node(info, duty.clone()));
            all.into_iter().map(each).collect()
        };
        let deployment = match topology {
            Topology::Single(info) => Self::Single(Arc::new(node(info, Duty::Primary))),
            Topology::Cluster(seeds) => {
                Self::Cluster(Cluster::new(nodes(seeds, Duty::Member(Arc::default()))))
            }
            Topology::Sentinel {
                sentinels,
                name,
                primary,
            } => {
                let sentinels = nodes(sentinels, Duty::Sentinel);
                let primary = node(primary, Duty::Primary);
                Self::Sentinel(Box::new(Sentinels::new(sentinels, name, primary)))
            }
        };
        let holder = deployment.locate(key, 0).await?;
        Ok(Link::new(
            Place::first(deployment, holder, key),
            ConnectionMonitor::default(),
        ))
    }

    /// Asks who holds `key` now. In a Cluster, `epoch` is that of the node that held it last.
    pub(super) async fn locate(&self, key: &str, epoch: u64) -> Result<Arc<Node>> {
        match self {
            Self::Single(node) => Ok(node.clone()),
            Self::Sentinel(sentinels) => sentinels.primary().await,
            Self::Cluster(cluster) => cluster.owner_of(key, epoch).await,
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
