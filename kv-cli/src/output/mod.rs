//! What goes to stdout, for people or as JSON Lines, and the notes that go to stderr.

pub(crate) mod escape;
mod events;
mod progress;
mod record;
mod shutdown;

pub(crate) use events::{print_current, print_event};
pub(crate) use progress::Progress;
pub(crate) use record::Record;
pub(crate) use shutdown::Shutdown;

use crate::exit::{Failure, Outcome, Status};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::Path;
use tokio::io::Interest;
use tokio::net::unix::pipe;

/// How much output is gathered before it is written.
const BUFFER_BYTES: usize = 64 << 10;

/// How much of the start, and of the end, of a note is shown.
const NOTE_END_CHARS: usize = 1000;

/// Stdout. Bytes pass unchanged to a pipe or a file, and are escaped for a terminal.
pub(crate) struct Output {
    pending: Vec<u8>,
    /// From which size on `pending` is written without being asked for.
    capacity: usize,
    json: bool,
    terminal: bool,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self {
            pending: Vec::new(),
            capacity: BUFFER_BYTES,
            json,
            terminal: io::stdout().is_terminal(),
        }
    }

    /// From now on, nothing is written until it is flushed, here or by a [`Shutdown`].
    pub(crate) fn hold_until_flushed(&mut self) {
        self.capacity = usize::MAX;
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// A command's result: `record` with `--json`, or else a line of `text`.
    pub(crate) fn answer(&mut self, record: impl Serialize, text: impl Display) -> Outcome {
        if self.json {
            self.json(&record)?;
        } else {
            self.line(text)?;
        }
        Ok(Status::DONE)
    }

    /// The result of a command that has nothing to tell people when it works.
    pub(crate) fn confirm(&mut self, record: impl Serialize) -> Outcome {
        if self.json {
            self.json(&record)?;
        }
        Ok(Status::DONE)
    }

    /// A plain no: `record` with `--json`, or else the `reason` on stderr.
    pub(crate) fn refuse(&mut self, record: impl Serialize, reason: impl Display) -> Outcome {
        if self.json {
            self.json(&record)?;
        } else {
            warn(reason);
        }
        Ok(Status::NO)
    }

    /// One line of JSON.
    pub(crate) fn json(&mut self, record: &impl Serialize) -> Outcome<()> {
        self.json_text(serde_json::to_string(record).map_err(|cause| unwritable(cause.into()))?)
    }

    /// One line that is JSON already.
    pub(crate) fn json_text(&mut self, mut line: String) -> Outcome<()> {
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
        let written = io::stdout().write_all(&self.pending);
        self.pending.clear();
        written
            .and_then(|()| io::stdout().flush())
            .map_err(unwritable)
    }

    /// Flushes, and fails a command whose output did not arrive, unless its reader had left.
    pub(crate) fn finish(mut self, outcome: Outcome) -> Outcome {
        match self.flush() {
            Err(failure) if failure.status() != Status::DONE => outcome.and(Err(failure)),
            _ => outcome,
        }
    }

    fn write(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.pending.extend_from_slice(bytes);
        match self.pending.len() < self.capacity {
            true => Ok(()),
            false => self.flush(),
        }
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
    // A closed stderr must not change how the command ends.
    let _ = io::stderr().write_all(&note_line(message.to_string()));
}

/// A message may repeat input of any length, with its cause before that and its fix after.
fn note_line(mut message: String) -> Vec<u8> {
    let mut characters = message.char_indices().map(|(at, _)| at);
    if let Some((from, to)) =
        (characters.nth(NOTE_END_CHARS)).zip(characters.nth_back(NOTE_END_CHARS))
    {
        message.replace_range(from..to, "…");
    }
    (escape::line(message.as_bytes()) + "\n").into_bytes()
}

/// Whether an argument looks like a file's content, which may be secret, rather than like a name.
pub(crate) fn is_content(argument: &str) -> bool {
    argument.contains('\n')
        || argument.trim_start().starts_with(['{', '[']) && argument.contains('"')
}

/// A path that was given as an argument, for a message.
pub(crate) fn shown_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    match is_content(&text) || text.contains("://") {
        true => "the text that was given in place of a path".to_owned(),
        false => text.into_owned(),
    }
}

/// A count with its noun: `1 key`, `2 keys`.
pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
