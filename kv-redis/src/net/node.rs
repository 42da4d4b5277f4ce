use super::field;
use super::refusal::connection_error;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, Pipeline, ProtocolVersion,
    PushInfo, PushKind, Value,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const KEEPALIVE: Duration = Duration::from_secs(30);

/// One server.
pub(crate) struct Node {
    info: ConnectionInfo,
    name: String,
    timeout: Duration,
    /// A sentinel can name a server that has since become a replica, whose reads would be stale.
    must_be_primary: bool,
    /// The connection for every request that does not block.
    pub(super) line: Line,
}

impl Node {
    pub(super) fn new(info: ConnectionInfo, timeout: Duration) -> Self {
        let mut tcp = info.tcp_settings().clone().set_nodelay(true);
        if tcp.keepalive().is_none() {
            tcp = tcp.set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE));
        }
        // Only with RESP3 does the driver tell that an idle connection has closed.
        let settings = info.redis_settings().clone();
        let settings = settings.set_protocol(ProtocolVersion::RESP3);
        Self {
            name: info.addr().to_string(),
            info: info.set_tcp_settings(tcp).set_redis_settings(settings),
            timeout,
            must_be_primary: false,
            line: Line::default(),
        }
    }

    pub(super) fn primary_only(mut self) -> Self {
        self.must_be_primary = true;
        self
    }

    /// A server with the same credentials and TLS settings. An empty host stands for this one's.
    pub(super) fn sibling(&self, host: &str, port: u16) -> Self {
        let mut address = self.info.addr().clone();
        if let ConnectionAddr::Tcp(own_host, own_port)
        | ConnectionAddr::TcpTls {
            host: own_host,
            port: own_port,
            ..
        } = &mut address
        {
            if !host.is_empty() {
                host.clone_into(own_host);
            }
            *own_port = port;
        }
        Self::new(self.info.clone().set_addr(address), self.timeout)
    }

    /// `HOST:PORT`, or the socket's path.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Sends commands once. Error replies are among the values.
    pub(crate) async fn ask(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let connection = self.line.connect(self).await?;
        let sent = tokio::time::timeout(self.timeout, connection.send(commands)).await;
        sent.unwrap_or_else(|_| {
            connection.retire();
            Err(self.silence())
        })
    }

    pub(super) fn silence(&self) -> Error {
        let message = format!("Redis at {} did not answer in time", self.name);
        Error::new(ErrorKind::Unavailable, message)
    }

    fn dial(&self) -> Dial {
        let (info, name, timeout) = (self.info.clone(), self.name.clone(), self.timeout);
        let (must_be_primary, silence) = (self.must_be_primary, self.silence());
        let dial = async move {
            let connection = Connection::open(info, name).await?;
            if must_be_primary {
                connection.expect_primary().await?;
            }
            Ok(Arc::new(connection))
        };
        let bounded = tokio::time::timeout(timeout, dial).map(|it| it.unwrap_or(Err(silence)));
        bounded.boxed().shared()
    }
}

/// Shared, so that a slow handshake outlives the request that began it.
type Dial = Shared<BoxFuture<'static, Result<Arc<Connection>>>>;

/// A place for one connection, which is made when it is needed and replaced when it breaks.
#[derive(Default)]
pub(crate) struct Line(Mutex<Option<(String, Dial)>>);

impl Line {
    pub(super) async fn connect(&self, node: &Node) -> Result<Arc<Connection>> {
        let dial = {
            let mut slot = self.0.lock();
            let current = slot.as_ref().filter(|(name, _)| *name == node.name);
            match current.map(|(_, dial)| (dial, dial.peek())) {
                Some((_, Some(Ok(connection)))) if !connection.retired.load(Relaxed) => {
                    return Ok(connection.clone());
                }
                Some((dial, None)) => dial.clone(),
                _ => slot.insert((node.name.clone(), node.dial())).1.clone(),
            }
        };
        dial.await
    }
}

pub(super) struct Connection {
    driver: MultiplexedConnection,
    name: String,
    retired: Arc<AtomicBool>,
}

impl Connection {
    async fn open(info: ConnectionInfo, name: String) -> Result<Self> {
        let retired = Arc::new(AtomicBool::new(false));
        let closed = retired.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(move |push: PushInfo| {
                closed.fetch_or(push.kind == PushKind::Disconnection, Relaxed);
                Ok::<(), ()>(())
            });
        let failed = |cause| connection_error(&cause, &name);
        let client = Client::open(info).map_err(failed)?;
        let driver = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self {
            driver: driver.await.map_err(failed)?,
            name,
            retired,
        })
    }

    /// `HELLO` tells the role to a user who may not run `ROLE` or `INFO`.
    async fn expect_primary(&self) -> Result<()> {
        let replies = self.send(redis::pipe().cmd("HELLO").arg(3)).await?;
        let role = replies.first().and_then(|hello| field(hello, "role"));
        if role.as_deref() == Some("replica") {
            let message = format!("Redis at {} is no longer the primary", self.name);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }

    /// After an error, the commands may or may not have run.
    pub(super) async fn send(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let mut driver = self.driver.clone();
        let sent = driver.send_packed_commands(commands, 0, commands.len());
        sent.await.map_err(|cause| {
            self.retire();
            let message = format!("the connection to Redis at {} broke: {cause}", self.name);
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    /// Makes later requests use a new connection. Those in flight go on.
    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }
}
