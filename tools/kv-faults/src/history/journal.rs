use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use kv_core::{Event, EventKind, Revision};
use serde::{Deserialize, Serialize};

use super::{Address, Request, Response};
use crate::check::Violation;
use crate::{Fault, Moment};

/// One line of a journal. Workers, watchers and holders are numbered within their journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// Written before the request is sent, so that a killed client leaves word of it.
    Call(u32, Moment, Address, Request),
    Return(u32, Moment, Response),
    /// A watch began, to which the events up to the next `Watching` belong.
    Watching(Moment),
    Event(Observed),
    WatchEnded(Ending),
    /// A guard said that it was valid, after this moment.
    Held {
        lock: String,
        capacity: usize,
        grant: u64,
        token: u64,
        asked: Moment,
        at: Moment,
    },
    Fault(Strike),
    /// The deployment has given up keeping what was written in this time.
    Lost(Period),
    /// A transaction of several keys was applied.
    Transacted,
    /// The bucket's history is short enough for watches to fall behind it.
    ShortHistory,
    /// Something that only the one who saw it can judge, such as a call that did not come back.
    Violation(Violation),
}

/// An event as a watcher saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    /// The key.
    pub address: Address,
    /// What happened.
    pub kind: EventKind,
    /// The revision.
    pub revision: Revision,
    /// The new value.
    pub value: Option<String>,
    /// The value before.
    pub old_value: Option<String>,
    /// The event's time in microseconds, on the store's clock.
    pub time: u64,
    /// The deadline in microseconds, on the store's clock.
    pub deadline: Option<u64>,
}

impl From<&Event> for Observed {
    fn from(event: &Event) -> Self {
        let text = |value: &kv_core::Value| String::from_utf8_lossy(value).into_owned();
        Self {
            address: Address {
                scope: event.scope().clone(),
                key: event.key().into(),
            },
            kind: event.kind(),
            revision: event.revision(),
            value: event.value().map(text),
            old_value: event.old_value().known().map(text),
            time: event.time().as_micros(),
            deadline: event.expires_at().map(|deadline| deadline.as_micros()),
        }
    }
}

/// How a watch ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It saw the writes that its client made last of all.
    CaughtUp,
    /// It reported, in these words, that events were lost.
    Lagged(String),
    /// Its client was killed, or gave up on it.
    Abandoned,
}

/// One fault, from its start until it was healed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Strike {
    /// What was done.
    pub fault: Fault,
    /// When it began.
    pub began: Moment,
    /// When it was over.
    pub healed: Moment,
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// Its first moment.
    pub from: Moment,
    /// Its last.
    pub until: Moment,
}

/// A file of JSON lines. Nothing is buffered, since its writer may be killed at any time.
#[derive(Debug)]
pub(crate) struct Journal(File);

impl Journal {
    pub(crate) const EXTENSION: &str = "jsonl";

    pub(crate) fn create(folder: &Path, name: &str) -> Result<Self> {
        let path = folder.join(name).with_extension(Self::EXTENSION);
        let file = File::options().create_new(true).append(true).open(&path);
        Ok(Self(file.with_context(|| {
            format!("cannot create {}", path.display())
        })?))
    }

    pub(crate) fn record(&self, record: &Record) -> Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        (&self.0).write_all(&line).context("cannot write a journal")
    }

    pub(crate) fn read(path: &Path) -> Result<Vec<Record>> {
        let text = fs::read_to_string(path)?;
        // A kill can cut the last line short.
        let whole = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole.map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}
