use super::attempt::Attempt;
use super::place::Place;
use super::refusal::Refusal;
use super::{Deployment, Effort, Line, Node, Replies, Request};
use kv_core::backend::{Backoff, ConnectionMonitor};
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const MOST_REDIRECTIONS: u32 = 5;

/// The way to whichever server holds one shard.
pub(crate) struct Link {
    pub(super) place: Place,
    pub(crate) monitor: ConnectionMonitor,
    /// Why the latest attempt failed, for a request that runs out of time before its own does.
    trouble: Mutex<Option<(Instant, Error)>>,
}

/// Where and how to send the next attempt.
#[derive(Default)]
struct Detour {
    importer: Option<Arc<Node>>,
    with_source: bool,
    redirections: u32,
}

impl Link {
    pub(super) fn new(place: Place, monitor: ConnectionMonitor) -> Self {
        let trouble = Mutex::default();
        Self {
            place,
            monitor,
            trouble,
        }
    }

    /// The link for another key. Outside a Cluster, that is this one.
    pub(crate) fn for_key(self: &Arc<Self>, key: &str) -> Arc<Self> {
        match self.deployment() {
            Deployment::Cluster(_) if key != self.place.key() => {
                Arc::new(Self::new(self.place.beside(key), self.monitor.sibling()))
            }
            _ => self.clone(),
        }
    }

    pub(crate) fn deployment(&self) -> &Deployment {
        self.place.deployment()
    }

    /// The server that holds the shard, as far as is known.
    pub(crate) fn node(&self) -> Arc<Node> {
        self.place.node()
    }

    /// Every server that holds keys.
    pub(crate) async fn primaries(&self) -> Result<Vec<Arc<Node>>> {
        match self.deployment() {
            Deployment::Cluster(cluster) => cluster.primaries(&self.node()).await,
            _ => Ok(vec![self.node()]),
        }
    }

    /// Sends a request until a primary answers it, and its replicas confirm as the store's
    /// durability asks. A request that blocks needs a `line` of its own.
    pub(crate) async fn call(
        &self,
        request: &Request,
        line: Option<&Line>,
        effort: &mut Effort,
    ) -> Result<Replies> {
        let mut detour = Detour::default();
        let mut pauses = None;
        loop {
            let (home, importer) = (self.node(), detour.importer.take());
            let node = importer.as_ref().unwrap_or(&home);
            let mut attempt = Attempt {
                link: self,
                request,
                home: &home,
                node,
                effort,
            };
            let refusal = match attempt.run(line, detour.with_source).await {
                Ok(replies) => return Ok(replies),
                Err(refusal) => refusal,
            };
            let Some(error) = self.react(refusal, node, effort, &mut detour)? else {
                continue;
            };
            tracing::debug!(%error, "a request failed, and is tried again while there is time");
            *self.trouble.lock() = Some((Instant::now(), error.clone()));
            self.place.search();
            let pauses = pauses.get_or_insert_with(|| Backoff::new(FIRST_PAUSE, LONGEST_PAUSE));
            let resume = Instant::now() + pauses.next_pause();
            sleep_until(resume.min(effort.give_up())).await;
            if resume >= effort.give_up() {
                return Err(error);
            }
            detour.redirections = 0;
        }
    }

    /// Fails if the request is over. Otherwise it gives the reason for a pause, if one is needed.
    fn react(
        &self,
        refusal: Refusal,
        node: &Arc<Node>,
        effort: &Effort,
        detour: &mut Detour,
    ) -> Result<Option<Error>> {
        detour.redirections += 1;
        match (refusal, self.deployment()) {
            (Refusal::Denied(error) | Refusal::Strange(error), _) => return Err(error),
            (Refusal::Unreachable(error), _) | (Refusal::Replica(error), Deployment::Single(_))
                if effort.connects_once =>
            {
                return Err(error);
            }
            (Refusal::NotNow(error) | Refusal::Unreachable(error), _) => return Ok(Some(error)),
            // It was the primary once, and its name may lead to the new one soon.
            (Refusal::Replica(_), _) => {
                let message = format!("Redis at {} has become a replica", node.name());
                return Ok(Some(Error::new(ErrorKind::Unavailable, message)));
            }
            (refusal, _) if detour.redirections > MOST_REDIRECTIONS => {
                return Ok(Some(refusal.into_error()));
            }
            (Refusal::NoScript, _) => detour.with_source = true,
            (Refusal::Moved(owner), Deployment::Cluster(cluster)) => {
                self.place.redirect(node, cluster.named_by(node, &owner)?);
            }
            (Refusal::Ask(importer), Deployment::Cluster(cluster)) => {
                detour.importer = Some(cluster.named_by(node, &importer)?);
            }
            (Refusal::Moved(_) | Refusal::Ask(_), _) => {
                let name = node.name();
                let message = format!("Redis at {name} is part of a Cluster: use redis+cluster://");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        Ok(None)
    }

    pub(super) fn recent_trouble(&self, node: &Node) -> Error {
        let trouble = self.trouble.lock().clone();
        let recent = trouble.filter(|(when, _)| when.elapsed() < LONGEST_PAUSE * 2);
        recent.map_or_else(|| node.server.silence(), |(_, error)| error)
    }
}
