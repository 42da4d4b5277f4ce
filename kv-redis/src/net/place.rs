//! Keeps track of which server holds a shard.

use super::{Deployment, Node};
use kv_core::Result;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// A primary that is replaced while it is still up does not know at once.
const SENTINEL_POLL: Duration = Duration::from_millis(500);
/// A node that leaves must be forgotten before its address is given to another.
const CLUSTER_POLL: Duration = Duration::from_secs(1);
const REST_AFTER_SEARCH: Duration = Duration::from_millis(200);

/// Where one shard is. Its tasks are aborted on drop.
pub(super) struct Place {
    known: Arc<Known>,
    /// One place of each store keeps asking, in good times too.
    patrol: Option<Mutex<JoinSet<()>>>,
    search: Mutex<JoinSet<()>>,
}

struct Known {
    deployment: Arc<Deployment>,
    key: String,
    node: Mutex<Arc<Node>>,
}

impl Place {
    pub(super) fn first(deployment: Deployment, node: Arc<Node>, key: &str) -> Self {
        let place = Self {
            patrol: Some(Mutex::default()),
            ..Self::new(Arc::new(deployment), node, key)
        };
        place.keep_patrolling();
        place
    }

    /// The place of another shard, which is taken to be here until a request is redirected.
    pub(super) fn beside(&self, key: &str) -> Self {
        Self::new(self.known.deployment.clone(), self.node(), key)
    }

    fn new(deployment: Arc<Deployment>, node: Arc<Node>, key: &str) -> Self {
        let known = Known {
            deployment,
            key: key.to_owned(),
            node: Mutex::new(node),
        };
        Self {
            known: Arc::new(known),
            patrol: None,
            search: Mutex::default(),
        }
    }

    pub(super) fn deployment(&self) -> &Deployment {
        &self.known.deployment
    }

    pub(super) fn key(&self) -> &str {
        &self.known.key
    }

    pub(super) fn node(&self) -> Arc<Node> {
        self.known.node.lock().clone()
    }

    pub(super) fn has_left(&self, node: &Arc<Node>) -> bool {
        !Arc::ptr_eq(node, &self.known.node.lock())
    }

    pub(super) fn redirect(&self, from: &Arc<Node>, to: Arc<Node>) {
        self.known.take(from, Ok(to));
    }

    /// Asks around in the background, since the server is in trouble.
    pub(super) fn search(&self) {
        self.keep_patrolling();
        if let Deployment::Cluster(_) = self.deployment() {
            spawn_alone(&self.search, || self.known.clone().search());
        }
    }

    /// The task ends only with the runtime that it was spawned on.
    fn keep_patrolling(&self) {
        if let Some(patrol) = &self.patrol
            && !matches!(self.deployment(), Deployment::Single(_))
        {
            spawn_alone(patrol, || self.known.clone().patrol());
        }
    }
}

fn spawn_alone<F>(tasks: &Mutex<JoinSet<()>>, task: impl FnOnce() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut tasks = tasks.lock();
    tasks.try_join_next();
    if tasks.is_empty() {
        tasks.spawn(task());
    }
}

impl Known {
    async fn search(self: Arc<Self>) {
        let node = self.node.lock().clone();
        let epoch = node.server.epoch.load(Relaxed);
        self.take(&node, self.deployment.locate(&self.key, epoch).await);
        sleep(REST_AFTER_SEARCH).await;
    }

    async fn patrol(self: Arc<Self>) {
        loop {
            let cluster = match &*self.deployment {
                Deployment::Cluster(cluster) => Some(cluster),
                _ => None,
            };
            sleep(cluster.map_or(SENTINEL_POLL, |_| CLUSTER_POLL)).await;
            let node = self.node.lock().clone();
            let epoch = node.server.epoch.load(Relaxed);
            if let Some(cluster) = cluster
                && let Ok(owner) = cluster.ask(&node, &self.key, epoch).await
            {
                self.take(&node, Ok(owner));
                continue;
            }
            let found = self.deployment.locate(&self.key, epoch).await;
            self.take(&node, found);
        }
    }

    /// An answer that was overtaken by another could lead back to a deposed primary.
    fn take(&self, asked_at: &Arc<Node>, found: Result<Arc<Node>>) {
        let mut node = self.node.lock();
        match found {
            Ok(found) if Arc::ptr_eq(asked_at, &node) => *node = found,
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "cannot find the shard's server"),
        }
    }
}
