use super::refusal::Refusal;
use super::{Deployment, Line, Node, Replies, Request};
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Value;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

/// After this long without a reply, the shard may have a new primary.
const STALL: Duration = Duration::from_millis(500);
/// A primary that is replaced while it is still up takes writes until it is told, and loses them.
const SENTINEL_POLL: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const MOST_REDIRECTIONS: u32 = 5;

/// How long to keep trying a request, and what has become of it so far.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Effort {
    /// When to stop trying a request that has had no effect.
    retry_until: Instant,
    /// When to stop waiting for a reply.
    pub(crate) deadline: Instant,
    writes: bool,
    /// Whether a write may have run without our hearing of it.
    pub(crate) in_doubt: bool,
    connects_once: bool,
}

impl Effort {
    pub(crate) fn new(retry_until: Instant, deadline: Instant) -> Self {
        Self {
            retry_until,
            deadline,
            writes: false,
            in_doubt: false,
            connects_once: false,
        }
    }

    pub(crate) fn within(timeout: Duration) -> Self {
        let deadline = Instant::now() + timeout;
        Self::new(deadline, deadline)
    }

    /// Keeps track of whether the request may have run.
    pub(crate) fn writing(self) -> Self {
        let writes = true;
        Self { writes, ..self }
    }

    /// Gives up as soon as a connection is refused.
    pub(crate) fn connecting_once(mut self) -> Self {
        self.connects_once = true;
        self
    }

    /// The same time, for a request that must come first and changes no entry.
    pub(crate) fn aside(self) -> Self {
        Self::new(self.give_up(), self.deadline)
    }

    /// The error to report for a write that ended with `error`.
    pub(crate) fn verdict(self, error: Error) -> Error {
        if !self.in_doubt {
            return error;
        }
        let message = format!("{error}; the write may or may not have been applied");
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    fn give_up(self) -> Instant {
        match self.in_doubt {
            true => self.deadline,
            false => self.retry_until,
        }
    }
}

/// The way to whichever server holds one shard.
pub(crate) struct Link {
    place: Arc<Place>,
    /// Why the latest attempt failed, for a request that runs out of time before its own does.
    trouble: Mutex<Option<(Instant, Error)>>,
    /// At most one search for the shard's server. It is aborted on drop.
    search: Mutex<JoinSet<()>>,
}

struct Place {
    deployment: Arc<Deployment>,
    key: String,
    node: Mutex<Arc<Node>>,
}

/// Where and how to send the next attempt.
#[derive(Default)]
struct Detour {
    importer: Option<Arc<Node>>,
    with_source: bool,
    reconnected: bool,
    redirections: u32,
}

enum Setback {
    Redirected,
    Passing(Error),
    Final(Error),
}

impl Link {
    pub(super) fn new(deployment: Arc<Deployment>, node: Arc<Node>, key: &str) -> Self {
        let link = Self {
            place: Arc::new(Place {
                deployment,
                key: key.to_owned(),
                node: Mutex::new(node),
            }),
            trouble: Mutex::default(),
            search: Mutex::default(),
        };
        if let Deployment::Sentinel(_) = link.deployment() {
            link.search();
        }
        link
    }

    /// The link for another key. Outside a Cluster, that is this one.
    pub(crate) fn for_key(self: &Arc<Self>, key: &str) -> Arc<Self> {
        match self.deployment() {
            Deployment::Cluster(_) if key != self.place.key => {
                Arc::new(Self::new(self.place.deployment.clone(), self.node(), key))
            }
            _ => self.clone(),
        }
    }

    pub(crate) fn deployment(&self) -> &Deployment {
        &self.place.deployment
    }

    /// The server that holds the shard, as far as is known.
    pub(crate) fn node(&self) -> Arc<Node> {
        self.place.node.lock().clone()
    }

    /// Sends a request until it is answered. A request that blocks needs a `line` of its own.
    pub(crate) async fn call(
        &self,
        request: &Request,
        line: Option<&Line>,
        effort: &mut Effort,
    ) -> Result<Replies> {
        let mut detour = Detour::default();
        let mut pause = FIRST_PAUSE;
        loop {
            let error = match self.attempt(request, line, effort, &mut detour).await {
                Ok(replies) => return Ok(replies),
                Err(Setback::Redirected) => continue,
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::Passing(error)) => error,
            };
            tracing::debug!(%error, "a request failed, and is tried again while there is time");
            *self.trouble.lock() = Some((Instant::now(), error.clone()));
            self.search();
            let resume = Instant::now() + pause.mul_f32(0.5 + fastrand::f32());
            sleep_until(resume.min(effort.give_up())).await;
            if resume >= effort.give_up() {
                return Err(error);
            }
            pause = LONGEST_PAUSE.min(pause * 2);
            detour.redirections = 0;
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        line: Option<&Line>,
        effort: &mut Effort,
        detour: &mut Detour,
    ) -> Result<Replies, Setback> {
        let home = self.node();
        let importer = detour.importer.take();
        let node = importer.as_ref().unwrap_or(&home);

        let connecting = line.unwrap_or(&node.line).connect(node);
        let connected = self.wait(connecting, &home, Duration::ZERO, effort.give_up());
        let connection = match connected.await {
            Some(Ok(connection)) => connection,
            Some(Err(error)) if effort.connects_once || !error.is_transient() => {
                return Err(Setback::Final(error));
            }
            Some(Err(error)) => return Err(Setback::Passing(error)),
            None => return Err(Setback::Passing(self.recent_trouble(node))),
        };

        let rewritten = (importer.is_some() || detour.with_source)
            .then(|| request.rewritten(importer.is_some(), detour.with_source));
        let sending = connection.send(rewritten.as_ref().unwrap_or(&request.commands));
        let sent = self.wait(sending, &home, request.blocks_for, effort.deadline);
        let mut replies = sent
            .await
            .unwrap_or_else(|| Err(node.silence()))
            .map_err(|error| {
                connection.retire();
                effort.in_doubt |= effort.writes;
                Setback::Passing(error)
            })?;
        if importer.is_some() && request.main < replies.len() {
            replies.remove(request.main);
        }

        let mut needed = replies.iter().take(request.main + 1).rev();
        let Some(Value::ServerError(error)) = needed.find(|it| matches!(it, Value::ServerError(_)))
        else {
            return Ok(Replies::new(replies));
        };
        let refusal = Refusal::of(error, node.name());
        match refusal {
            // A name may lead to the new primary by now.
            Refusal::Replica(_) => connection.retire(),
            Refusal::Strange(_) => effort.in_doubt |= effort.writes,
            _ => {}
        }
        Err(self.react(refusal, node, detour))
    }

    fn react(&self, refusal: Refusal, node: &Node, detour: &mut Detour) -> Setback {
        detour.redirections += 1;
        match (refusal, self.deployment()) {
            (Refusal::Denied(error) | Refusal::Strange(error), _) => return Setback::Final(error),
            (Refusal::NotNow(error), _) => return Setback::Passing(error),
            (refusal, _) if detour.redirections > MOST_REDIRECTIONS => {
                return Setback::Passing(refusal.into_error());
            }
            (Refusal::NoScript, _) => detour.with_source = true,
            (Refusal::Replica(error), Deployment::Single(_)) => {
                if std::mem::replace(&mut detour.reconnected, true) {
                    return Setback::Final(error);
                }
            }
            (Refusal::Replica(_), _) => {
                let message = format!("Redis at {} is no longer the primary", node.name());
                return Setback::Passing(Error::new(ErrorKind::Unavailable, message));
            }
            (Refusal::Moved(owner), Deployment::Cluster(cluster)) => {
                match cluster.named_by(node, &owner) {
                    Ok(owner) => *self.place.node.lock() = owner,
                    Err(error) => return Setback::Final(error),
                }
            }
            (Refusal::Ask(importer), Deployment::Cluster(cluster)) => {
                match cluster.named_by(node, &importer) {
                    Ok(importer) => detour.importer = Some(importer),
                    Err(error) => return Setback::Final(error),
                }
            }
            (Refusal::Moved(_) | Refusal::Ask(_), _) => {
                let name = node.name();
                let message = format!("Redis at {name} is part of a Cluster: use redis+cluster://");
                return Setback::Final(Error::new(ErrorKind::Unsupported, message));
            }
        }
        Setback::Redirected
    }

    /// Waits for `work` until the deadline, or until the shard turns out to have left `home`.
    async fn wait<T>(
        &self,
        work: impl Future<Output = T>,
        home: &Arc<Node>,
        expected: Duration,
        deadline: Instant,
    ) -> Option<T> {
        let mut work = pin!(work);
        if let Deployment::Single(_) = self.deployment() {
            return timeout_at(deadline, work).await.ok();
        }
        let mut check = Instant::now() + expected + STALL;
        loop {
            if let Ok(done) = timeout_at(check.min(deadline), &mut work).await {
                return Some(done);
            }
            if check >= deadline || !Arc::ptr_eq(home, &self.node()) {
                return None;
            }
            self.search();
            check = Instant::now() + STALL / 2;
        }
    }

    fn recent_trouble(&self, node: &Node) -> Error {
        let trouble = self.trouble.lock().clone();
        let recent = trouble.filter(|(when, _)| when.elapsed() < LONGEST_PAUSE * 2);
        recent.map_or_else(|| node.silence(), |(_, error)| error)
    }

    /// Asks in the background who holds the shard. With Sentinel, it never stops asking.
    fn search(&self) {
        if let Deployment::Single(_) = self.deployment() {
            return;
        }
        let mut search = self.search.lock();
        search.try_join_next();
        if !search.is_empty() {
            return;
        }
        let place = self.place.clone();
        search.spawn(async move {
            loop {
                match place.deployment.locate(&place.key).await {
                    Ok(node) => *place.node.lock() = node,
                    Err(error) => tracing::debug!(%error, "cannot find the shard's server"),
                }
                if let Deployment::Cluster(_) = *place.deployment {
                    return sleep(LONGEST_PAUSE).await;
                }
                sleep(SENTINEL_POLL).await;
            }
        });
    }
}
