//! Two processes of `kv serve` over one SQLite file. Each client knows both.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use kv_server::{Listener, Server, Tokens};
use kv_testbed::{Port, Proxy};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::child::{Child, Job};
use crate::deployment::File;

const TOKEN: &str = "the-fault-checkers-token";
const START_PATIENCE: Duration = Duration::from_secs(60);

/// What a server's process is to do.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    store: String,
    address: SocketAddr,
}

pub(crate) async fn serve(plan: &Plan, listening: impl FnOnce()) -> Result<()> {
    let server = Server::builder(&plan.store, Tokens::admin(TOKEN)?);
    let (server, listener) = (server.open().await?, Listener::plain(plan.address).await?);
    listening();
    server.serve(listener).await;
    Ok(())
}

pub(crate) struct HttpServers {
    /// First, so that they end before their file goes.
    running: Mutex<Running>,
    pub(crate) proxies: [Proxy; 2],
    pub(crate) file: File,
    program: PathBuf,
    store: String,
    ports: [Port; 2],
}

#[derive(Default)]
struct Running {
    processes: [Option<Child>; 2],
    /// Which one the last fault struck.
    struck: usize,
}

impl HttpServers {
    /// `query` follows the file's path in the URL that they serve.
    pub(crate) fn start(program: &Path, query: &str) -> Result<Self> {
        let (file, ports) = (File::new()?, [Port::reserve()?, Port::reserve()?]);
        let [first, second] = ports.each_ref().map(|port| Proxy::start(port.address()));
        let servers = Self {
            running: Mutex::default(),
            proxies: [first?, second?],
            store: file.url() + query,
            file,
            program: program.into(),
            ports,
        };
        servers.start_missing(&mut servers.running())?;
        Ok(servers)
    }

    /// Half of the clients begin with each server.
    pub(crate) fn url(&self, client: usize) -> String {
        let [first, second] = [client, client + 1].map(|it| self.proxies[it % 2].address());
        format!("http://:{TOKEN}@{first},{second}")
    }

    pub(crate) fn kill_next(&self, downtime: Duration) -> Result<()> {
        let mut running = self.running();
        *running.next() = None;
        sleep(downtime);
        self.start_missing(&mut running)
    }

    pub(crate) fn pause_next(&self, lasting: Duration) -> Result<()> {
        let mut running = self.running();
        let process = running.next().as_ref().context("the server is down")?;
        process.signal(Signal::STOP)?;
        sleep(lasting);
        process.signal(Signal::CONT)
    }

    pub(crate) fn cut_power(&self) -> Result<()> {
        let mut running = self.running();
        running.processes = [None, None];
        self.file.machine.cut_power()?;
        self.start_missing(&mut running)
    }

    fn start_missing(&self, running: &mut Running) -> Result<()> {
        for (process, port) in running.processes.iter_mut().zip(&self.ports) {
            if process.is_none() {
                let (store, address) = (self.store.clone(), port.address());
                let (job, (answer, answers)) = (Job::Serve(Plan { store, address }), channel());
                let machine = Some(&self.file.machine);
                *process = Some(Child::spawn(&self.program, &job, 0, machine, answer)?);
                (answers.recv_timeout(START_PATIENCE)).context("the server did not start")?;
            }
        }
        Ok(())
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Running {
    fn next(&mut self) -> &mut Option<Child> {
        self.struck = 1 - self.struck;
        &mut self.processes[self.struck]
    }
}
