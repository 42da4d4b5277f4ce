//! What the clients of one round did and saw.

mod journal;
mod operation;

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use journal::{Ending, Observed, Period, Strike};
pub(crate) use journal::{Journal, Record};
pub use operation::{Address, Condition, Lifetime, Operation, Request, Response, Seen};

use crate::Moment;
use crate::check::Violation;

/// Everything that the checks look at.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Every request on a key, in the order of the calls.
    pub operations: Vec<Operation>,
    /// Every watch.
    pub watches: Vec<Watched>,
    /// Every guard that was ever valid.
    pub tenures: Vec<Tenure>,
    /// The faults.
    pub strikes: Vec<Strike>,
    /// When the store can have lost writes, on a deployment that gives them up by a word in its URL.
    pub losses: Vec<Period>,
    /// How many transactions of several keys were applied.
    pub transactions: usize,
    /// Whether the bucket kept so few events that a watch could rightly lag.
    pub short_history: bool,
    /// What the clients themselves found wrong.
    pub reported: Vec<Violation>,
}

/// One watch on every scope, through all its resumptions from a cursor.
#[derive(Clone, Debug)]
pub struct Watched {
    /// Whose watch it was.
    pub client: String,
    /// A moment after it was subscribed.
    pub since: Moment,
    /// Its events, as they arrived.
    pub events: Vec<Observed>,
    /// How it ended.
    pub ending: Ending,
}

/// A time throughout which one guard was valid.
#[derive(Clone, Debug)]
pub struct Tenure {
    /// The lock's name.
    pub lock: String,
    /// How many holders the lock admits.
    pub capacity: usize,
    /// The fencing token.
    pub token: u64,
    /// A moment before the lock was asked for.
    pub asked: Moment,
    /// The first moment at which the guard was seen to be valid.
    pub from: Moment,
    /// The last such moment.
    pub until: Moment,
}

impl History {
    /// Reads the journals in a folder, such as one that a failed run saved.
    pub fn load(folder: &Path) -> Result<Self> {
        let mut history = Self::default();
        let unreadable = |path: &Path| format!("cannot read {}", path.display());
        for entry in fs::read_dir(folder).with_context(|| unreadable(folder))? {
            let path = entry?.path();
            if path
                .extension()
                .is_some_and(|end| end == Journal::EXTENSION)
            {
                let client = path.file_stem().unwrap_or_default().to_string_lossy();
                Journal::read(&path)
                    .and_then(|records| history.add(&client, records))
                    .with_context(|| unreadable(&path))?;
            }
        }
        ensure!(
            !history.operations.is_empty(),
            "{} holds no history",
            folder.display()
        );
        history.operations.sort_by_key(|operation| operation.called);
        Ok(history)
    }

    fn add(&mut self, client: &str, records: Vec<Record>) -> Result<()> {
        let mut in_flight = HashMap::new();
        let mut watches = Vec::new();
        let mut tenures = HashMap::new();
        for record in records {
            match record {
                Record::Call(worker, called, address, request) => {
                    in_flight.insert(worker, self.operations.len());
                    self.operations.push(Operation {
                        address,
                        request,
                        response: Response::Unknown("the client was killed".into()),
                        called,
                        returned: Moment::NEVER,
                    });
                }
                Record::Return(worker, returned, response) => {
                    let index = in_flight.remove(&worker).context("a return has no call")?;
                    if !response.is_unknown() {
                        self.operations[index].returned = returned;
                    }
                    self.operations[index].response = response;
                }
                Record::Watching(since) => watches.push(Watched {
                    client: client.into(),
                    since,
                    events: Vec::new(),
                    ending: Ending::Abandoned,
                }),
                Record::Event(event) => {
                    let watch = watches.last_mut().context("an event has no watch")?;
                    watch.events.push(event);
                }
                Record::WatchEnded(ending) => {
                    watches.last_mut().context("an ending has no watch")?.ending = ending;
                }
                Record::Held {
                    lock,
                    capacity,
                    grant,
                    token,
                    asked,
                    at,
                } => {
                    let tenure = Tenure {
                        lock,
                        capacity,
                        token,
                        asked,
                        from: at,
                        until: at,
                    };
                    tenures.entry(grant).or_insert(tenure).until = at;
                }
                Record::Fault(strike) => self.strikes.push(strike),
                Record::Lost(period) => self.losses.push(period),
                Record::ShortHistory => self.short_history = true,
                Record::Transacted => self.transactions += 1,
                Record::Violation(violation) => self.reported.push(violation),
            }
        }
        self.watches.extend(watches);
        self.tenures.extend(tenures.into_values());
        Ok(())
    }

    /// Whether the store can have lost what was done at some time between these moments.
    pub(crate) fn loses_between(&self, from: Moment, until: Moment) -> bool {
        (self.losses.iter()).any(|period| period.from <= until && from <= period.until)
    }

    /// Each key's operations, in the order of the calls.
    pub(crate) fn by_key(&self) -> HashMap<&Address, Vec<&Operation>> {
        let mut keys: HashMap<_, Vec<_>> = HashMap::new();
        for operation in &self.operations {
            keys.entry(&operation.address).or_default().push(operation);
        }
        keys
    }
}
