mod disk;

use std::env::temp_dir;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// A simulated machine, whose wall clock can be stepped and whose power can be cut.
///
/// It preloads a small library into the processes that it [hosts](Self::host), so it needs no
/// privileges and leaves the true clock alone. It sees only what goes through the C library:
/// Redis, SQLite and Rust's `std` do, while NATS and rustix do not. It needs 64-bit Linux.
///
/// ```
/// use std::{process::Command, time::Duration};
///
/// let disk = tempfile::tempdir()?;
/// let machine = kv_testbed::Machine::new(disk.path())?;
/// machine.step_clock_forward(Duration::from_secs(180))?;
///
/// let mut shell = Command::new("sh");
/// shell.args(["-c", "echo unsynced > note"]).current_dir(&disk);
/// machine.host(&mut shell).status()?;
/// machine.cut_power()?;
/// assert_eq!(std::fs::read(disk.path().join("note"))?, b"");
/// # anyhow::Ok(())
/// ```
#[derive(Debug)]
pub struct Machine {
    shim: &'static str,
    disk: PathBuf,
    state: TempDir,
    /// Nanoseconds ahead of the true clock. Hosted processes map a copy.
    clock_lead: Mutex<i64>,
}

impl Machine {
    /// A machine with a true clock, whose disk is the existing folder `disk`.
    pub fn new(disk: &Path) -> Result<Self> {
        Self::with_state_in(&temp_dir(), disk)
    }

    pub(crate) fn with_state_in(parent: &Path, disk: &Path) -> Result<Self> {
        let machine = Self {
            shim: option_env!("KV_MACHINE_SHIM").context("a simulated machine needs Linux")?,
            disk: disk.canonicalize()?,
            state: TempDir::with_prefix_in("kv-machine-", parent)?,
            clock_lead: Mutex::new(0),
        };
        fs::write(
            machine.file("dials"),
            [0_i64, -1].map(i64::to_ne_bytes).concat(),
        )?;
        fs::create_dir(machine.file("undo"))?;
        machine.boot()?;
        Ok(machine)
    }

    /// Makes `command`, and whatever it starts, run on this machine.
    pub fn host<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("LD_PRELOAD", self.shim)
            .env("KV_MACHINE_STATE", self.state.path())
            .env("KV_MACHINE_DISK", &self.disk)
    }

    /// Steps the wall clock forward, at once, in running processes too. Monotonic clocks go on.
    pub fn step_clock_forward(&self, by: Duration) -> Result<()> {
        self.step_clock(by.as_nanos().try_into()?)
    }

    /// Steps the wall clock back.
    pub fn step_clock_back(&self, by: Duration) -> Result<()> {
        self.step_clock(-i64::try_from(by.as_nanos())?)
    }

    /// Drops every write to a file that has not been synced since, and boots again. Kill the
    /// machine's processes first.
    ///
    /// Files stay created, renamed, truncated or removed, and what was written through `mmap` or
    /// C's buffered streams stays too. The uptime starts again only as it does in a time
    /// namespace: by its offset in `/proc`.
    pub fn cut_power(&self) -> Result<()> {
        disk::drop_unsynced(&self.disk, &self.file("undo"))?;
        self.boot()
    }

    /// Lets the files at the top of the disk take this many bytes in all, from now on.
    pub fn limit_disk(&self, bytes: u64) -> Result<()> {
        self.set_dial(1, bytes.try_into()?)
    }

    /// Lists a mount of this type, such as `nfs4`, in `/proc/self/mountinfo`. Nothing is mounted.
    pub fn list_mount(&self, point: &Path, kind: &str) -> Result<()> {
        let point = point.canonicalize()?;
        let line = format!("99 1 0:99 / {} rw - {kind} source rw\n", point.display());
        Ok(fs::write(self.file("mountinfo"), line)?)
    }

    fn step_clock(&self, nanos: i64) -> Result<()> {
        let mut lead = (self.clock_lead.lock()).unwrap_or_else(PoisonError::into_inner);
        *lead += nanos;
        self.set_dial(0, *lead)
    }

    fn set_dial(&self, index: u64, value: i64) -> Result<()> {
        let dials = File::options().write(true).open(self.file("dials"))?;
        Ok(dials.write_all_at(&value.to_ne_bytes(), index * 8)?)
    }

    fn boot(&self) -> Result<()> {
        let uptime = fs::read_to_string("/proc/uptime")?;
        let (seconds, rest) = uptime.split_once('.').context("the uptime is malformed")?;
        let hundredths = rest.get(..2).context("the uptime is malformed")?;
        let offsets = format!("monotonic 0 0\nboottime {seconds} {hundredths}0000000\n");
        fs::write(self.file("timens_offsets"), offsets)?;
        let id = fs::read("/proc/sys/kernel/random/uuid")?;
        Ok(fs::write(self.file("boot_id"), id)?)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.state.path().join(name)
    }
}
