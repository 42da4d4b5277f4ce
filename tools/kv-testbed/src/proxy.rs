use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::Port;

/// A TCP proxy on loopback that misbehaves on demand.
///
/// It runs on a thread of its own. A fault applies to all that is sent after its call returns.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Debug, Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    /// What a request must contain for its reply to be dropped.
    trap: Mutex<Option<Vec<u8>>>,
    accepted: AtomicU64,
    open: AtomicU64,
    to_server: AtomicU64,
    to_client: AtomicU64,
    dropped_replies: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    delay: Duration,
    blackhole: bool,
    refuse: bool,
    /// A connection ends once this differs from what it was when the connection began.
    resets: u64,
}

impl Proxy {
    /// Starts a proxy that forwards to `server`.
    pub fn start(server: SocketAddr) -> Result<Self> {
        let port = Port::reserve()?;
        let shared = Arc::new(Shared::default());
        let socket = port.bind()?;
        let (stop, stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let state = shared.clone();
        let thread = thread::Builder::new()
            .name("kv-proxy".into())
            .spawn(move || {
                let serve = || {
                    tokio::runtime::Builder::new_current_thread()
                        .enable_all()
                        .build()?
                        .block_on(async {
                            tokio::spawn(accept(socket.listen(1024)?, server, state));
                            let _ = report.send(Ok(()));
                            let _ = stopped.await;
                            io::Result::Ok(())
                        })
                };
                let _ = report.send(serve());
            })?;
        started.recv()??;
        Ok(Self {
            port,
            shared,
            running: Some((stop, thread)),
        })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Holds data back for this long in each direction, until [`heal`](Self::heal).
    pub fn delay(&self, delay: Duration) {
        self.shared
            .faults
            .send_modify(|faults| faults.delay = delay);
    }

    /// Resets every open connection. New ones work.
    pub fn reset(&self) {
        self.shared.faults.send_modify(|faults| faults.resets += 1);
    }

    /// Passes nothing on, and closes nothing, until [`heal`](Self::heal). What was sent meanwhile
    /// then arrives late, as after a partition, unless [`reset`](Self::reset) came first.
    pub fn blackhole(&self) {
        self.shared
            .faults
            .send_modify(|faults| faults.blackhole = true);
    }

    /// Resets every open connection, and each new one at once, until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.shared.faults.send_modify(|faults| {
            faults.refuse = true;
            faults.resets += 1;
        });
    }

    /// Lets the next request through, then resets its connection as soon as the server answers.
    pub fn drop_next_reply(&self) {
        self.drop_reply_to([]);
    }

    /// Like [`drop_next_reply`](Self::drop_next_reply), for the next request that contains these
    /// bytes, such as a key. Handshakes and background requests then do not spring the trap.
    pub fn drop_reply_to(&self, request_containing: impl AsRef<[u8]>) {
        *self.shared.trap() = Some(request_containing.as_ref().to_vec());
    }

    /// Ends every fault.
    pub fn heal(&self) {
        *self.shared.trap() = None;
        self.shared.faults.send_modify(|faults| {
            *faults = Faults {
                resets: faults.resets,
                ..Faults::default()
            };
        });
    }

    /// How many connections clients have made.
    pub fn total_connections(&self) -> u64 {
        self.shared.accepted.load(SeqCst)
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> u64 {
        self.shared.open.load(SeqCst)
    }

    /// How many bytes have been passed to the server.
    pub fn bytes_to_server(&self) -> u64 {
        self.shared.to_server.load(SeqCst)
    }

    /// How many bytes have been passed to clients.
    pub fn bytes_to_client(&self) -> u64 {
        self.shared.to_client.load(SeqCst)
    }

    /// How many replies have been dropped.
    pub fn dropped_replies(&self) -> u64 {
        self.shared.dropped_replies.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn trap(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.trap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn springs_trap(&self, request: &[u8]) -> bool {
        let matches = |bait: &mut Vec<u8>| {
            bait.is_empty() || request.windows(bait.len()).any(|window| window == bait)
        };
        self.trap().take_if(matches).is_some()
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, shared: Arc<Shared>) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            continue;
        };
        let shared = shared.clone();
        let faults = *shared.faults.borrow();
        shared.accepted.fetch_add(1, SeqCst);
        shared.open.fetch_add(1, SeqCst);
        tokio::spawn(async move {
            let link = Link {
                shared: &shared,
                resets: faults.resets,
                doomed: false.into(),
            };
            if faults.refuse || link.relay(&mut client, server).await.is_err() {
                let _ = client.set_zero_linger();
            }
            shared.open.fetch_sub(1, SeqCst);
        });
    }
}

#[derive(Clone, Copy)]
enum Direction {
    ToServer,
    ToClient,
}

/// One client's connection. An error from any method resets it.
struct Link<'a> {
    shared: &'a Shared,
    resets: u64,
    /// The request whose reply is to be dropped has gone through.
    doomed: std::sync::atomic::AtomicBool,
}

impl Link<'_> {
    async fn relay(&self, client: &mut TcpStream, server: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let requests = self.pump(from_client, to_server, Direction::ToServer);
        let replies = self.pump(from_server, to_client, Direction::ToClient);
        tokio::select! {
            result = async { tokio::try_join!(requests, replies) } => result.map(drop),
            result = self.wait_until(|_| false) => result,
        }
    }

    async fn pump(
        &self,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
        direction: Direction,
    ) -> io::Result<()> {
        // Reading goes on while earlier data waits, so that delays do not add up.
        let (queue, mut queued) = mpsc::channel(1024);
        let read = async move {
            let mut buffer = vec![0; 64 * 1024];
            // A broken source counts as closed, so that what it sent before is still delivered.
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                let delay = self.shared.faults.borrow().delay;
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                let _ = queue.send((due, buffer[..length].to_vec())).await;
            }
            Ok(())
        };
        let write = async {
            while let Some((due, data)) = queued.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                self.wait_until(|faults| !faults.blackhole).await?;
                self.admit(&data, direction)?;
                sink.write_all(&data).await?;
            }
            self.wait_until(|faults| !faults.blackhole).await?;
            sink.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    fn admit(&self, data: &[u8], direction: Direction) -> io::Result<()> {
        let passed = match direction {
            Direction::ToServer => {
                self.doomed.fetch_or(self.shared.springs_trap(data), SeqCst);
                &self.shared.to_server
            }
            Direction::ToClient if self.doomed.load(SeqCst) => {
                self.shared.dropped_replies.fetch_add(1, SeqCst);
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            Direction::ToClient => &self.shared.to_client,
        };
        passed.fetch_add(data.len() as u64, SeqCst);
        Ok(())
    }

    /// Waits for `condition`, and fails if the connection is to be reset.
    async fn wait_until(&self, condition: impl Fn(&Faults) -> bool) -> io::Result<()> {
        let mut faults = self.shared.faults.subscribe();
        match faults
            .wait_for(|faults| faults.resets != self.resets || condition(faults))
            .await
        {
            Ok(faults) if faults.resets == self.resets => Ok(()),
            _ => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}
