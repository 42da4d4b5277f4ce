//! Starts `kv` with a home, a working directory and a store of its own.

use anyhow::ensure;
use kv_testbed::{Machine, Nats, Redis, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, JoinHandle};
use std::{env, fs};
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_kv");

pub(crate) static REDIS: LazyLock<Redis> = LazyLock::new(|| Redis::start().unwrap());
pub(crate) static NATS: LazyLock<Nats> = LazyLock::new(|| Nats::start().unwrap());

/// Arguments: a list, or one text that is split at its spaces.
pub(crate) trait Words {
    fn words(&self) -> Vec<&str>;
}

impl Words for &str {
    fn words(&self) -> Vec<&str> {
        self.split_whitespace().collect()
    }
}

impl Words for String {
    fn words(&self) -> Vec<&str> {
        self.split_whitespace().collect()
    }
}

impl<const N: usize> Words for [&str; N] {
    fn words(&self) -> Vec<&str> {
        self.to_vec()
    }
}

/// One user's setting.
#[derive(Clone)]
pub(crate) struct Kv {
    home: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

impl Kv {
    /// On the default store.
    pub(crate) fn new() -> Self {
        let home = Arc::new(TempDir::new().unwrap());
        // A loaded machine must not look like a store that is down.
        let variables = vec![("KV_TIMEOUT".to_owned(), "60s".to_owned())];
        Self { home, variables }
    }

    /// On a new bucket of a server.
    pub(crate) fn on(url: String) -> Self {
        static BUCKETS: AtomicU32 = AtomicU32::new(0);
        let bucket = format!("b{}", BUCKETS.fetch_add(1, Ordering::Relaxed));
        Self::new().with("KV_STORE", url).with("KV_BUCKET", bucket)
    }

    /// On SQLite, Redis and NATS.
    pub(crate) fn on_each_backend() -> [Self; 3] {
        [Self::new(), Self::on(REDIS.url()), Self::on(NATS.url())]
    }

    /// The same home, with one more variable.
    pub(crate) fn with(&self, name: &str, value: impl Into<String>) -> Self {
        let mut changed = self.clone();
        changed.variables.push((name.to_owned(), value.into()));
        changed
    }

    /// The same home, with every program on a simulated machine.
    pub(crate) fn hosted_by(&self, machine: &Machine) -> Self {
        let mut command = Command::new(PROGRAM);
        let variables = machine.host(&mut command).get_envs();
        variables.fold(self.clone(), |kv, (name, value)| {
            kv.with(name.to_str().unwrap(), value.unwrap().to_str().unwrap())
        })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Waits for a file to end in a line break, and gives its text.
    pub(crate) fn await_file(&self, name: &str) -> String {
        let read = wait_for(name, || {
            let text = fs::read_to_string(self.path(name))?;
            ensure!(text.ends_with('\n'), "it is incomplete");
            Ok(text.trim().to_owned())
        });
        read.unwrap()
    }

    /// Any program, in this setting, with `kv` on its path.
    pub(crate) fn program(&self, program: &str, words: impl Words) -> Command {
        let folder = Path::new(PROGRAM).parent().unwrap().display();
        let mut command = Command::new(program);
        (command.args(words.words()).current_dir(self.home.path()))
            .env_clear()
            .env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()))
            .env("HOME", self.home.path())
            .envs(self.variables.iter().cloned());
        command
    }

    pub(crate) fn spawn(&self, words: impl Words) -> Running {
        Running::start(self.program(PROGRAM, words))
    }

    pub(crate) fn run(&self, words: impl Words) -> Ran {
        self.spawn(words).finish()
    }

    pub(crate) fn feed(&self, words: impl Words, stdin: impl AsRef<[u8]>) -> Ran {
        let mut running = self.spawn(words);
        running.send(stdin);
        running.finish()
    }

    /// Runs a command that must succeed, and gives its stdout.
    #[track_caller]
    pub(crate) fn ok(&self, words: impl Words) -> String {
        self.run(words).exits(0).text()
    }

    /// Runs a command with `--json` that must give `code` and one line.
    #[track_caller]
    pub(crate) fn json(&self, code: i32, words: &str) -> Value {
        let ran = self.run(format!("{words} --json")).exits(code);
        let [line] = ran.lines().try_into().unwrap();
        line
    }

    pub(crate) fn shell(&self, script: &str) -> Ran {
        Running::start(self.program("bash", ["-o", "pipefail", "-c", script])).finish()
    }
}

/// A process that is killed if the test ends first.
pub(crate) struct Running {
    child: Child,
    pub(crate) stdout: Capture,
    pub(crate) stderr: Capture,
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        Self {
            stdout: Capture::of(child.stdout.take().unwrap()),
            stderr: Capture::of(child.stderr.take().unwrap()),
            child,
        }
    }

    pub(crate) fn send(&mut self, input: impl AsRef<[u8]>) {
        // A process may refuse its input before it has read it all.
        let _ = self.child.stdin.as_mut().unwrap().write_all(input.as_ref());
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the process alone to end. A signal gives -1.
    pub(crate) fn await_exit(&mut self) -> i32 {
        let exited = || self.child.try_wait()?.ok_or(anyhow::anyhow!("it runs"));
        let status = wait_for("the process to end", exited);
        let status = status.unwrap_or_else(|_| panic!("it hangs: {}", self.stderr.text()));
        status.code().unwrap_or(-1)
    }

    /// Closes stdin, and waits for the process and for all that share its output.
    pub(crate) fn finish(mut self) -> Ran {
        drop(self.child.stdin.take());
        Ran {
            code: self.await_exit(),
            stdout: self.stdout.finish(),
            stderr: String::from_utf8(self.stderr.finish()).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a pipe has given so far.
pub(crate) struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let filled = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                filled.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into()
    }

    #[track_caller]
    pub(crate) fn await_text(&self, wanted: &str) {
        let arrived = || {
            let text = self.text();
            ensure!(text.contains(wanted), "there is only {text:?}");
            Ok(())
        };
        wait_for(wanted, arrived).unwrap();
    }

    fn finish(&self) -> Vec<u8> {
        until("the pipe to close", || self.reader.is_finished());
        self.bytes.lock().unwrap().clone()
    }
}

/// A process that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.text(), self.stderr);
        self
    }

    /// Asserts the status, and an error of one or two lines that holds each of `causes`.
    #[track_caller]
    pub(crate) fn fails(self, code: i32, causes: &[&str]) -> Self {
        assert!(self.stderr.lines().count() <= 2, "{}", self.stderr);
        for cause in causes {
            assert!(self.stderr.contains(cause), "{cause:?} in {}", self.stderr);
        }
        self.exits(code)
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap();
        self.text().lines().map(parse).collect()
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let held = || holds().then_some(()).ok_or(anyhow::anyhow!("not yet"));
    wait_for(what, held).unwrap();
}

/// The named fields of each line.
pub(crate) fn columns(lines: &[Value], names: &[&str]) -> Value {
    let row = |line: &Value| {
        names
            .iter()
            .map(|name| line[name].clone())
            .collect::<Value>()
    };
    lines.iter().map(row).collect()
}

/// The letter by which the kernel gives a process's state, unless the process is dead.
pub(crate) fn process_state(pid: &str) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let state = stat.rsplit(") ").next()?.chars().next();
    state.filter(|state| !"ZX".contains(*state))
}
