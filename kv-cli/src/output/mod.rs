//! What goes to stdout, for people or as JSON Lines, and the notes that go to stderr.

pub(crate) mod escape;
mod progress;
mod record;

pub(crate) use progress::Progress;
pub(crate) use record::Record;

use crate::exit::{Failure, Outcome, Status};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::os::fd::AsFd;
use tokio::io::Interest;
use tokio::net::unix::pipe;

/// Stdout. Bytes pass unchanged to a pipe or a file, and are escaped for a terminal.
pub(crate) struct Output {
    stdout: BufWriter<Stdout>,
    json: bool,
    terminal: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self {
            stdout: BufWriter::with_capacity(64 << 10, io::stdout()),
            json,
            terminal: io::stdout().is_terminal(),
        }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// A command's result: `record` with `--json`, or else a line of `text`.
    pub(crate) fn answer(&mut self, record: Record, text: impl Display) -> Outcome {
        if self.json {
            self.json(&record)?;
        } else {
            self.line(text)?;
        }
        Ok(Status::DONE)
    }

    /// The result of a command that has nothing to tell people when it works.
    pub(crate) fn confirm(&mut self, record: Record) -> Outcome {
        if self.json {
            self.json(&record)?;
        }
        Ok(Status::DONE)
    }

    /// A plain no: `record` with `--json`, or else the `reason` on stderr.
    pub(crate) fn refuse(&mut self, record: Record, reason: impl Display) -> Outcome {
        if self.json {
            self.json(&record)?;
        } else {
            warn(reason);
        }
        Ok(Status::NO)
    }

    /// One line of JSON.
    pub(crate) fn json(&mut self, record: &impl Serialize) -> Outcome<()> {
        let mut line = serde_json::to_string(record).map_err(|cause| unwritable(cause.into()))?;
        if self.terminal {
            line = escape::json(&line);
        }
        line.push('\n');
        self.write(line.as_bytes())
    }

    pub(crate) fn line(&mut self, text: impl Display) -> Outcome<()> {
        self.row([text.to_string().as_bytes()])
    }

    /// One line of cells, with tabs between them.
    pub(crate) fn row<'a>(&mut self, cells: impl IntoIterator<Item = &'a [u8]>) -> Outcome<()> {
        for (index, cell) in cells.into_iter().enumerate() {
            if index > 0 {
                self.write(b"\t")?;
            }
            if self.terminal {
                self.write(escape::line(cell).as_bytes())?;
            } else {
                self.write(cell)?;
            }
        }
        self.write(b"\n")
    }

    /// Exact bytes. A terminal gets them as whole lines, so that the prompt starts on its own.
    pub(crate) fn document(&mut self, bytes: &[u8]) -> Outcome<()> {
        if !self.terminal {
            return self.write(bytes);
        }
        let text = escape::document(bytes.strip_suffix(b"\n").unwrap_or(bytes));
        self.write(format!("{text}\n").as_bytes())
    }

    pub(crate) fn flush(&mut self) -> Outcome<()> {
        self.stdout.flush().map_err(unwritable)
    }

    /// Flushes, and fails a command whose output did not arrive, unless its reader had left.
    pub(crate) fn finish(mut self, outcome: Outcome) -> Outcome {
        match self.flush() {
            Err(failure) if failure.status() != Status::DONE => outcome.and(Err(failure)),
            _ => outcome,
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.stdout.write_all(bytes).map_err(unwritable)
    }
}

fn unwritable(cause: io::Error) -> Failure {
    match cause.kind() {
        io::ErrorKind::BrokenPipe => Failure::quiet(Status::DONE),
        _ => Failure::bad_input(format_args!("cannot write to stdout: {cause}")),
    }
}

/// Resolves if stdout is a pipe and its reader leaves, so that `kv watch | head -1` ends without
/// waiting for another event.
pub(crate) async fn reader_left() {
    let left = async {
        let stdout = io::stdout().as_fd().try_clone_to_owned()?;
        // The checked constructor would make stdout non-blocking, for every process that shares it.
        let pipe = pipe::Sender::from_owned_fd_unchecked(stdout)?;
        pipe.ready(Interest::ERROR).await
    };
    if left.await.is_err() {
        std::future::pending().await
    }
}

/// A line on stderr that says whose it is.
pub(crate) fn warn(message: impl Display) {
    note(format_args!("kv: {message}"));
}

/// A line on stderr. It is always escaped, since logs end up on terminals too.
pub(crate) fn note(message: impl Display) {
    let line = escape::line(message.to_string().as_bytes()) + "\n";
    // A closed stderr must not change how the command ends.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A count with its noun: `1 key`, `2 keys`.
pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
