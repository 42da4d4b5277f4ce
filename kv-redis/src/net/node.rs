use super::connection::{Connection, Dial};
use super::membership::{Members, View};
use super::profile::Profile;
use super::refusal::Refusal;
use super::replicas::Replicas;
use super::transport::relocated;
use super::{Line, Replies, Terms};
use crate::Durability;
use futures::FutureExt;
use kv_core::{Error, ErrorKind, Result};
use redis::{ConnectionInfo, Pipeline, ProtocolVersion, Value};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use tokio::time::{Instant, timeout};

/// One for each of a shard's lanes that may wait for replicas. Under full durability those are two
/// of reads, one of writes and one of checkpoints; otherwise two of writes and two of checkpoints.
/// Any further request shares a line.
const WAITING_LINES: usize = 4;

/// One server, and the connections to it.
pub(crate) struct Node {
    pub(super) server: Arc<Server>,
    /// The connection for every request that neither blocks nor waits for replicas.
    pub(super) line: Line,
    /// `WAIT` holds up whatever follows it on its connection.
    waiting_lines: [Arc<Line>; WAITING_LINES],
}

/// What is known of a server. A handshake adds to it, and so holds it.
pub(super) struct Server {
    info: ConnectionInfo,
    pub(super) name: String,
    pub(super) terms: Arc<Terms>,
    pub(super) duty: Duty,
    pub(super) replicas: Replicas,
    /// In a Cluster, the epoch of its claim to its slots, as it last told it.
    pub(super) epoch: AtomicU64,
    /// Its Cluster no longer lists it, so whoever has its address must not get the password.
    pub(super) has_left: AtomicBool,
}

/// What a server is expected to be.
#[derive(Clone)]
pub(super) enum Duty {
    Sentinel,
    Primary,
    Member(Arc<Members>),
}

impl Node {
    pub(super) fn new(info: ConnectionInfo, terms: Arc<Terms>, duty: Duty) -> Self {
        // Only with RESP3 does the driver tell that an idle connection has closed.
        let settings = info.redis_settings().clone();
        let settings = settings.set_protocol(ProtocolVersion::RESP3);
        let server = Server {
            name: info.addr().to_string(),
            info: info.set_redis_settings(settings),
            terms,
            duty,
            replicas: Replicas::default(),
            epoch: AtomicU64::new(0),
            has_left: AtomicBool::new(false),
        };
        Self {
            server: Arc::new(server),
            line: Line::default(),
            waiting_lines: Default::default(),
        }
    }

    /// A server with the same credentials, TLS settings and duty. An empty host stands for this
    /// one's.
    pub(super) fn sibling(&self, host: &str, port: u16) -> Self {
        let Server { info, terms, .. } = &*self.server;
        let info = info.clone().set_addr(relocated(info.addr(), host, port));
        Self::new(info, terms.clone(), self.server.duty.clone())
    }

    /// `HOST:PORT`, or the socket's path.
    pub(crate) fn name(&self) -> &str {
        &self.server.name
    }

    /// How many replicas a write waits for, as last counted.
    pub(crate) fn awaited_replicas(&self) -> u32 {
        let Server { terms, .. } = &*self.server;
        match terms.durability {
            Durability::None => terms.least_replicas,
            _ => terms.least_replicas.max(self.server.replicas.promotable()),
        }
    }

    /// The least busy line for a request that waits for replicas.
    pub(super) fn waiting_line(&self) -> Option<Arc<Line>> {
        let lines = self.waiting_lines.iter();
        lines.min_by_key(|line| Arc::strong_count(line)).cloned()
    }

    /// Sends commands once. Error replies are among the values.
    pub(super) async fn ask(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let connection = self.line.connect(self).await;
        let connection = connection.map_err(Refusal::into_error)?;
        let sent = timeout(self.server.terms.timeout, connection.send(commands)).await;
        sent.unwrap_or_else(|_| {
            connection.retire();
            Err(self.server.silence())
        })
    }

    /// What the server says of itself now.
    pub(crate) async fn profile(&self) -> Result<Profile> {
        let replies = self.ask(&Profile::questions(Durability::Full)).await?;
        Profile::read(self.name(), replies)
    }

    /// The names of the keys that match a pattern, perhaps with repeats.
    pub(crate) async fn keys(&self, pattern: &str) -> Result<Vec<Vec<u8>>> {
        let (mut keys, mut cursor) = (Vec::new(), 0_u64);
        loop {
            let mut scan = redis::pipe();
            scan.cmd("SCAN")
                .arg((cursor, "MATCH", pattern, "COUNT", 1000));
            let replies = self.ask(&scan).await?;
            if let [Value::ServerError(error)] = replies.as_slice() {
                return Err(Refusal::of(error, self.name()).into_error());
            }
            let page: Vec<Vec<u8>>;
            (cursor, page) = Replies::new(replies).parse()?;
            keys.extend(page);
            if cursor == 0 {
                return Ok(keys);
            }
        }
    }

    pub(super) fn dial(&self) -> Dial {
        let server = self.server.clone();
        let dial = async move {
            let connected = timeout(server.terms.timeout, server.connect()).await;
            connected.unwrap_or_else(|_| Err(Refusal::Unreachable(server.silence())))
        };
        dial.boxed().shared()
    }
}

impl Server {
    /// A connection to a server that is fit for its duty.
    async fn connect(&self) -> Result<Arc<Connection>, Refusal> {
        if self.has_left.load(Relaxed) {
            let message = format!("Redis at {} has left the Cluster", self.name);
            return Err(Refusal::NotNow(Error::new(ErrorKind::Unavailable, message)));
        }
        let connection = Connection::open(&self.info, &self.terms).await;
        let connection = connection.map_err(Refusal::of_connecting)?;
        if !matches!(self.duty, Duty::Sentinel) {
            self.vet(&connection).await?;
        }
        Ok(Arc::new(connection))
    }

    async fn vet(&self, connection: &Connection) -> Result<(), Refusal> {
        let mut questions = Profile::questions(self.terms.durability);
        if self.is_member() {
            questions.add_command(View::question());
        }
        let asked = Instant::now();
        let replies = connection.send(&questions).await;
        let mut replies = replies.map_err(Refusal::Unreachable)?;
        if self.is_member() {
            self.take_view(&replies.pop().unwrap_or(Value::Nil), asked)?;
        }
        let profile = Profile::read(&self.name, replies).map_err(Refusal::Denied)?;
        // A replica in a Cluster redirects every request, and can tell where to.
        if profile.is_replica() && !self.is_member() {
            return Err(Refusal::replica(&self.name));
        }
        profile.meets(self.terms.durability)?;
        if let Some(facts) = profile.facts() {
            self.replicas.count_attached(facts, asked);
        }
        Ok(())
    }

    pub(super) fn is_member(&self) -> bool {
        matches!(self.duty, Duty::Member(_))
    }

    /// Takes in this server's answer to [`View::question`], if it is of our Cluster.
    pub(super) fn take_view(&self, reply: &Value, asked: Instant) -> Result<View, Refusal> {
        let view = View::read(reply, &self.name)?;
        if let Duty::Member(members) = &self.duty {
            members.admit(&view, &self.name)?;
        }
        self.epoch.store(view.own_epoch(), Relaxed);
        self.replicas.set_monitored(view.own_replicas(), asked);
        Ok(view)
    }

    pub(super) fn silence(&self) -> Error {
        let message = format!("Redis at {} did not answer in time", self.name);
        Error::new(ErrorKind::Unavailable, message)
    }
}
