use std::env::temp_dir;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Binary, Machine, wait_for};

/// A server's process and temporary folder. [`Redis`](crate::Redis) and [`Nats`](crate::Nats)
/// dereference to it.
#[derive(Debug)]
pub struct Process {
    binary: Binary,
    folder: PathBuf,
    machine: Option<Machine>,
    children: Mutex<Children>,
}

#[derive(Debug)]
struct Children {
    server: Option<Child>,
    guardian: Child,
}

impl Children {
    fn tell_guardian(&mut self, line: &str) -> Result<()> {
        let pipe = self
            .guardian
            .stdin
            .as_mut()
            .context("the guardian has no input")?;
        Ok(pipe.write_all(format!("{line}\n").as_bytes())?)
    }

    fn kill_server(&mut self) -> Result<()> {
        if let Some(mut server) = self.server.take() {
            server.kill()?;
            // The guardian must forget the id before waiting frees it for reuse.
            self.tell_guardian("")?;
            server.wait()?;
        }
        Ok(())
    }
}

impl Process {
    /// Creates the folder; nothing runs in it yet.
    pub(crate) fn prepare(binary: Binary, syncs_every_write: bool) -> Result<Self> {
        let parent = (syncs_every_write.then(memory_folder).flatten()).unwrap_or_else(temp_dir);
        let folder = TempDir::with_prefix_in("kv-server-", parent)?;
        let guardian = Command::new("sh")
            .args(["-c", include_str!("guardian.sh"), "kv-guardian"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A signal to the test's process group must not take the guardian with it.
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self {
            binary,
            folder: folder.keep(),
            machine: None,
            children: Mutex::new(Children {
                server: None,
                guardian,
            }),
        })
    }

    /// Gives the server a [`Machine`] of its own, with the data folder as its disk.
    pub(crate) fn simulate_machine(&mut self) -> Result<()> {
        fs::create_dir_all(self.data_folder())?;
        self.machine = Some(Machine::with_state_in(&self.folder, &self.data_folder())?);
        Ok(())
    }

    /// Replaces the running server, if any, and waits until `ready` succeeds.
    pub(crate) fn launch(&self, arguments: &[&str], ready: impl Fn() -> Result<()>) -> Result<()> {
        let mut children = self.children();
        children.kill_server()?;
        fs::create_dir_all(self.data_folder())?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_file())?;
        let mut command = self.binary.command();
        if let Some(machine) = &self.machine {
            machine.host(&mut command);
        }
        let server = command
            .args(arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let id = server.id();
        children.server = Some(server);
        children.tell_guardian(&id.to_string())?;

        let early_exit = wait_for("the server to answer", || {
            match children
                .server
                .as_mut()
                .map(Child::try_wait)
                .transpose()?
                .flatten()
            {
                Some(status) => Ok(Some(status)),
                None => ready().map(|()| None),
            }
        });
        let failure = match early_exit {
            Ok(None) => return Ok(()),
            Ok(Some(status)) => anyhow!("it ended with {status}"),
            Err(error) => error,
        };
        children.kill_server()?;
        let program = self.binary.path().display();
        Err(failure.context(format!(
            "{program} did not start. Its log:\n{}",
            self.log()?
        )))
    }

    /// Ends the server with SIGKILL and waits until it is gone. Its port and folder stay reserved.
    pub fn kill(&self) -> Result<()> {
        self.children().kill_server()
    }

    /// Kills the server, and removes its data.
    pub fn wipe(&self) -> Result<()> {
        self.kill()?;
        Ok(fs::remove_dir_all(self.data_folder())?)
    }

    /// Kills a server on a simulated machine, and drops what it had not synced.
    pub fn cut_power(&self) -> Result<()> {
        self.kill()?;
        self.machine()?.cut_power()
    }

    /// The machine of a server that was built [`simulated`](crate::RedisBuilder::simulated).
    pub fn machine(&self) -> Result<&Machine> {
        (self.machine.as_ref()).context("the server is not on a simulated machine")
    }

    /// Freezes the server with SIGSTOP.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Lets a paused server go on.
    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// The process id, unless the server has been killed.
    pub fn id(&self) -> Option<u32> {
        self.children().server.as_ref().map(Child::id)
    }

    /// The server's version.
    pub fn version(&self) -> crate::Version {
        self.binary.version()
    }

    /// The temporary folder: configuration, log, credentials and the data folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where the server stores its data.
    pub fn data_folder(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// Everything that the server has logged, over all restarts.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log_file())?).into_owned())
    }

    fn log_file(&self) -> PathBuf {
        self.folder.join("server.log")
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let children = self.children();
        let server = children
            .server
            .as_ref()
            .context("the server is not running")?;
        Ok(kill_process(Pid::from_child(server), signal)?)
    }

    fn children(&self) -> MutexGuard<'_, Children> {
        self.children.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A busy disk can take a tenth of a second over each sync, at which every request times out. What
/// survives SIGKILL is the same in memory, since it is whatever the kernel has been given.
fn memory_folder() -> Option<PathBuf> {
    const FOLDER: &str = "/dev/shm";
    let space = rustix::fs::statvfs(FOLDER).ok()?;
    (space.f_bavail * space.f_frsize >= 1 << 30).then(|| FOLDER.into())
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut children = self.children();
        let _ = children.kill_server();
        // Waiting closes the guardian's input, on which it removes the folder.
        let _ = children.guardian.wait();
    }
}
