//! A log whose every request and reply waits for the explorer.

use super::explorer::Gates;
use kv_core::backend::{Change, Log, LogPage, Position, TailedLog, Wanted};
use kv_core::*;
use tokio::sync::watch::Sender;

/// So short that pages end inside commits.
const PAGE: usize = 2;

/// One place in a history. Its number is unique across branches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Record {
    pub(super) number: u64,
    /// Without one, it is no event.
    pub(super) key: Option<char>,
    pub(super) ends_commit: bool,
}

pub(super) struct Servers {
    pub(super) gates: Gates,
    pub(super) primary: Sender<Vec<Record>>,
    /// The history of a primary that was replaced, and still answers now and then.
    pub(super) deposed: Sender<Option<Vec<Record>>>,
}

pub(super) fn at(number: u64) -> Position {
    Position::new(StoreId::new(1), number, 0)
}

pub(super) fn head(history: &[Record]) -> Position {
    at(history.last().map_or(0, |last| last.number))
}

/// The records after a position, if it is one of this history.
pub(super) fn after(history: &[Record], position: Position) -> Option<&[Record]> {
    match position.sequence() {
        0 => Some(history),
        number => Some(&history[history.iter().position(|it| it.number == number)? + 1..]),
    }
}

pub(super) fn page(start: Position, records: &[Record], wanted: &Wanted) -> LogPage {
    let mut page = LogPage::new(start);
    for (index, record) in records.iter().enumerate() {
        let (position, scope) = (at(record.number), Scope::cluster());
        match record.key.map(String::from) {
            // A run of records that are no events is one stretch.
            None if records.get(index + 1).is_some_and(|it| it.key.is_none()) => {}
            None => page.skip_to(position),
            Some(key) if !wanted.matches(&scope, &key) => page.pass_over(position, scope, key),
            Some(key) => {
                let (revision, time) = (Revision::new(record.number), Timestamp::from_micros(1));
                let entry = Entry::new(Value::default(), revision, time, None);
                let change = Change::written(scope, key, entry, OldValue::Absent);
                page.push(position, change);
            }
        }
        if !record.ends_commit {
            page.continue_commit();
        }
    }
    page
}

impl Servers {
    async fn ask<T>(&self, answer: impl FnOnce(&[Record]) -> Result<T>) -> Result<T> {
        let faults = 1 + usize::from(self.deposed.borrow().is_some());
        let answer = match self.gates.pass(faults).await {
            0 => answer(&self.primary.borrow()),
            1 => Err(Error::new(ErrorKind::Unavailable, "down")),
            _ => answer(self.deposed.borrow().as_ref().unwrap()),
        };
        self.gates.pass(0).await;
        answer
    }
}

impl Log for Servers {
    async fn head(&self, _: usize) -> Result<Position> {
        self.ask(|history| Ok(head(history))).await
    }

    async fn read(&self, _: usize, start: Position, wanted: &Wanted) -> Result<LogPage> {
        let read = |history: &[Record]| {
            let records = after(history, start).ok_or_else(|| Error::lagged("lost"))?;
            Ok(page(start, &records[..PAGE.min(records.len())], wanted))
        };
        self.ask(read).await
    }
}

impl TailedLog for Servers {
    async fn follow(&self, shard: usize, start: Position, wanted: &Wanted) -> Result<LogPage> {
        let mut primary = self.primary.subscribe();
        drop(primary.wait_for(|history| head(history) != start).await);
        self.read(shard, start, wanted).await
    }
}
