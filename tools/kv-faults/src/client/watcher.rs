//! Follows every scope's events, and now and then starts again from a saved cursor.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kv_core::{Cursor, ErrorKind, Filter, Revision, Scope, Watch};
use tokio::time::{Instant, sleep, timeout};

use super::{ATTEMPTS, Caller, RETRY_PAUSE, Stop, keys};
use crate::Moment;
use crate::check::Rule;
use crate::history::{Ending, Record};

/// A revision in each scope that a watch has yet to reach.
pub(crate) type Marks = HashMap<Scope, Revision>;

/// Silence is counted in waits of this length, so that a stalled process counts as one.
const WAIT: Duration = Duration::from_millis(250);
const WAITS_FOR_AN_EVENT: u32 = 120;

pub(crate) struct Watcher {
    caller: Caller,
    rng: Rng,
    /// Where the current watch resumes, unless there is none.
    cursor: Option<String>,
    watch: Option<Watch>,
}

impl Watcher {
    pub(crate) fn new(caller: Caller, rng: Rng) -> Self {
        Self {
            caller,
            rng,
            cursor: None,
            watch: None,
        }
    }

    /// Makes the first watch one that began at `since` and has got as far as `cursor`.
    pub(crate) fn resuming(mut self, since: Moment, cursor: &Cursor) -> Result<Self> {
        self.record(Record::Watching(since))?;
        self.cursor = Some(cursor.to_string());
        Ok(self)
    }

    pub(super) async fn run(mut self, stop: &Stop) -> Result<()> {
        while !stop.is_due() {
            let resume_at = Instant::now() + Duration::from_millis(self.rng.u64(500..8000));
            while !stop.is_due() && Instant::now() < resume_at {
                self.next().await?;
            }
            if !stop.is_due() {
                self.cursor = (self.watch.take())
                    .map(|watch| watch.cursor().to_string())
                    .or(self.cursor);
            }
        }
        self.catch_up().await
    }

    /// Writes to every scope, and follows the events until those writes have come.
    pub(crate) async fn catch_up(mut self) -> Result<()> {
        let mut stalled = false;
        let mut marks = None;
        let mut silences = 0;
        for _ in 0..ATTEMPTS {
            if self.watch.is_none() {
                self.subscribe().await?;
                marks = None;
            }
            while self.watch.is_some() && silences < WAITS_FOR_AN_EVENT {
                let marks = match &mut marks {
                    Some(marks) => marks,
                    None => marks.insert(self.caller.mark_scopes().await?),
                };
                if marks.is_empty() {
                    return self.record(Record::WatchEnded(Ending::CaughtUp));
                }
                silences += 1;
                if let Some((scope, revision)) = self.next().await? {
                    marks.retain(|marked, mark| *marked != scope || *mark > revision);
                    silences = 0;
                }
            }
            if silences == WAITS_FOR_AN_EVENT {
                if stalled {
                    break;
                }
                // The marks themselves can be lost, so there are new ones.
                let evidence = format!("the watch did not reach {marks:?}");
                self.caller.session.report(Rule::Durable, evidence)?;
                (stalled, marks, silences) = (true, None, 0);
            }
        }
        (self.caller.session).report(Rule::Recovery, "the watch never caught up")
    }

    /// Journals the next event, if one comes soon.
    async fn next(&mut self) -> Result<Option<(Scope, Revision)>> {
        let Some(watch) = &mut self.watch else {
            return self.subscribe().await.map(|()| None);
        };
        match timeout(WAIT, watch.recv()).await {
            Ok(Ok(event)) => {
                self.record(Record::Event((&event).into()))?;
                return Ok(Some((event.scope().clone(), event.revision())));
            }
            Ok(Err(error)) if error.kind() == ErrorKind::Lagged => self.lagged(&error)?,
            Ok(Err(error)) => {
                (self.cursor, self.watch) = (None, None);
                let evidence = format!("the watch ended with {error:?}");
                self.caller.session.report(Rule::Recovery, evidence)?;
            }
            Err(_) => {}
        }
        Ok(None)
    }

    /// Makes one attempt to resume or, without a cursor, to begin a new watch.
    async fn subscribe(&mut self) -> Result<()> {
        let session = &self.caller.session;
        let [first, rest @ ..] = keys::scopes()?;
        let scopes = (rest.into_iter()).fold(first.into(), kv_core::ScopeSet::with_scope);
        let filter = Filter::new(scopes);
        let subscribed = async {
            match &self.cursor {
                Some(text) => session.store.watch_from(filter, &text.parse()?).await,
                None => session.store.watch(filter).await,
            }
        };
        match session.in_time("a watch", subscribed).await? {
            Ok(watch) => {
                if self.cursor.is_none() {
                    self.record(Record::Watching(Moment::now()))?;
                }
                self.watch = Some(watch);
            }
            Err(error) if error.kind() == ErrorKind::Lagged && self.cursor.is_some() => {
                self.lagged(&error)?;
            }
            Err(_) => sleep(RETRY_PAUSE).await,
        }
        Ok(())
    }

    fn lagged(&mut self, error: &kv_core::Error) -> Result<()> {
        (self.cursor, self.watch) = (None, None);
        self.record(Record::WatchEnded(Ending::Lagged(error.to_string())))
    }

    fn record(&self, record: Record) -> Result<()> {
        self.caller.session.journal.record(&record)
    }
}
