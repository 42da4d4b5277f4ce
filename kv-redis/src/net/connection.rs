use super::refusal::Refusal;
use super::transport::Transport;
use super::{Node, Terms};
use futures::future::{BoxFuture, Shared};
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, ConnectionInfo, Pipeline, PushInfo, PushKind, Value};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Shared, so that a slow handshake outlives the request that began it.
pub(super) type Dial = Shared<BoxFuture<'static, Result<Arc<Connection>, Refusal>>>;

/// A place for one connection, which is made when it is needed and replaced when it breaks.
#[derive(Default)]
pub(crate) struct Line(Mutex<Option<(String, Dial)>>);

impl Line {
    pub(super) async fn connect(&self, node: &Node) -> Result<Arc<Connection>, Refusal> {
        let dial = {
            let mut slot = self.0.lock();
            let current = slot.as_ref().filter(|(name, _)| name == node.name());
            match current.map(|(_, dial)| (dial, dial.peek())) {
                Some((_, Some(Ok(connection)))) if !connection.retired.load(Relaxed) => {
                    return Ok(connection.clone());
                }
                Some((dial, None)) => dial.clone(),
                _ => slot.insert((node.name().to_owned(), node.dial())).1.clone(),
            }
        };
        dial.await
    }
}

pub(super) struct Connection {
    transport: Transport,
    name: String,
    retired: Arc<AtomicBool>,
}

impl Connection {
    pub(super) async fn open(info: &ConnectionInfo, terms: &Terms) -> Result<Self> {
        let retired = Arc::new(AtomicBool::new(false));
        let closed = retired.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(move |push: PushInfo| {
                closed.fetch_or(push.kind == PushKind::Disconnection, Relaxed);
                Ok::<(), ()>(())
            });
        Ok(Self {
            transport: Transport::open(info, terms, config).await?,
            name: info.addr().to_string(),
            retired,
        })
    }

    /// After an error, the commands may or may not have run. Error replies are among the values.
    pub(super) async fn send(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let mut driver = self.transport.driver.clone();
        let sent = driver.send_packed_commands(commands, 0, commands.len());
        sent.await.map_err(|cause| {
            self.retire();
            let message = format!("the connection to Redis at {} broke: {cause}", self.name);
            Error::new(ErrorKind::Unavailable, message).with_source(cause)
        })
    }

    /// Makes later requests use a new connection. Those in flight go on.
    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }
}
