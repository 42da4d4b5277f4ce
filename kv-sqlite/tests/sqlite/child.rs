//! Runs the calling test again in another process, where it plays another part.

use crate::scratch::{Scratch, patient};
use kv_core::Store;
use kv_sqlite::Builder;
use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Command, Stdio};

const PATH_VARIABLE: &str = "KV_SQLITE_TEST_CHILD";
const SAYS: &str = "child says ";

pub(crate) struct Child {
    process: std::process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

/// In a child, waits for [`Child::go`] and opens the parent's store. In the parent, gives `None`.
pub(crate) async fn store_if_child() -> Option<Store> {
    let path = std::env::var_os(PATH_VARIABLE)?;
    say("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let opening = Builder::from_path(path).options(patient()).open();
    Some(opening.await.unwrap())
}

/// Tells the parent something. Once the parent is gone this panics, which ends the child.
pub(crate) fn say(words: impl std::fmt::Display) {
    println!("{SAYS}{words}");
}

impl Child {
    pub(crate) fn start(scratch: &Scratch) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([&test, "--exact", "--nocapture"])
            .env(PATH_VARIABLE, &scratch.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut child = Self { process, lines };
        assert_eq!(child.hear().as_deref(), Some("ready"));
        child
    }

    pub(crate) fn go(&mut self) {
        self.process.stdin = None;
    }

    /// The next thing that the child says, or `None` once it has ended.
    pub(crate) fn hear(&mut self) -> Option<String> {
        let said = |line: String| Some(line.split_once(SAYS)?.1.to_owned());
        self.lines.by_ref().map(Result::unwrap).find_map(said)
    }

    /// Sends `SIGKILL`.
    pub(crate) fn kill(&mut self) {
        self.process.kill().unwrap();
    }

    pub(crate) fn finish(mut self) {
        self.go();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
