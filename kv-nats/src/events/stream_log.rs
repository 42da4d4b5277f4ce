//! One part's events in one stream.

use super::arrivals::Arrivals;
use super::deadlines::Deadlines;
use super::interests::Interests;
use super::position;
use super::reader::Reader;
use crate::compaction::Ledger;
use crate::jetstream::{Attempt, Fault, Lookup};
use crate::shard::Shard;
use crate::streams::{Part, Streams};
use kv_core::Error;
use kv_core::backend::{LogPage, Position};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const PARKED_READERS: usize = 16;
const PARKED_TIME: Duration = Duration::from_secs(3);
const LEADER_POLL: Duration = Duration::from_millis(10);

pub(super) struct StreamLog {
    pub(super) streams: Arc<Streams>,
    pub(super) shard: Arc<Shard>,
    pub(super) part: Part,
    pub(super) interests: Interests,
    pub(super) deadlines: Deadlines,
    pub(super) arrivals: Mutex<Arrivals>,
    pub(super) reached: Reached,
    /// Readers between two pages, kept for whoever asks for what follows.
    parked: Mutex<VecDeque<(Instant, Reader)>>,
}

/// The furthest position that a reader or a cursor has shown to exist.
#[derive(Default, Clone)]
pub(super) struct Reached(Arc<Mutex<Option<Position>>>);

impl Reached {
    pub(super) fn note(&self, position: Position) {
        let mut reached = self.0.lock();
        if position != Position::UNKNOWN && !reached.is_some_and(|furthest| furthest >= position) {
            *reached = Some(position);
        }
    }
}

impl StreamLog {
    pub(super) fn new(
        streams: Arc<Streams>,
        shard: Arc<Shard>,
        part: Part,
        interests: Interests,
        reached: Reached,
    ) -> Arc<Self> {
        Arc::new(Self {
            streams,
            shard,
            part,
            interests,
            deadlines: Deadlines::default(),
            arrivals: Mutex::default(),
            reached,
            parked: Mutex::default(),
        })
    }

    /// Frees what no watch needs any more.
    pub(super) fn tidy(&self) {
        (self.parked.lock()).retain(|(since, _)| since.elapsed() < PARKED_TIME);
        if self.interests.is_empty() {
            *self.arrivals.lock() = Arrivals::default();
        }
    }

    /// The leader's newest position. A replica can deliver a message before its leader has stored
    /// it, so a leader that is behind gets a moment before that counts as a loss.
    pub(super) async fn head(&self) -> Attempt<Position> {
        let (reached, until) = (*self.reached.0.lock(), self.shard.deadline());
        let patience = Instant::now() + self.shard.settings.timeout / 2;
        loop {
            let (facts, info) = self.shard.refresh(until).await?;
            let head = position::head(facts.epoch(), &info.state);
            let is_ahead = |it: Position| it > head && it.sequence() > head.sequence();
            if !(facts.clustered && reached.is_some_and(is_ahead)) {
                return Ok(head);
            } else if Instant::now() >= patience {
                self.reached.0.lock().take_if(|it| Some(*it) == reached);
                return Ok(head);
            }
            sleep(LEADER_POLL).await;
        }
    }

    pub(super) async fn oldest(&self) -> Attempt<Position> {
        let (shard, until) = (&self.shard, self.shard.deadline());
        let (facts, info) = shard.refresh(until).await?;
        let horizon = Ledger::read(shard, until).await?.horizon;
        let mut start = horizon.max(info.state.first_seq.saturating_sub(1));
        if let Some(own) = self.streams.own()
            && let Some(inheritance) = &own.inheritance
        {
            let whole_after = inheritance.whole_after;
            start = start.max(match self.part {
                Part::Cluster => whole_after,
                Part::Scopes => (inheritance.last_from(shard, own.birth, whole_after).await?)
                    .map_or(0, |last| last.sequence),
            });
        }
        Ok(position::unchecked(facts.epoch(), start))
    }

    /// The next events. It is empty only at the head.
    pub(super) async fn read(&self, after: Position) -> Attempt<LogPage> {
        let head = self.head().await?;
        if head.epoch() == after.epoch() && head.sequence() == position::passed(after) {
            let mut page = LogPage::new(after);
            if head != after {
                self.check_branch(after).await?;
                page.skip_to(head);
            }
            return Ok(page);
        }
        loop {
            let page = self.page(after).await?;
            if page.end() != after {
                return Ok(page);
            }
        }
    }

    /// The next events, if any come within a moment.
    pub(super) async fn page(&self, after: Position) -> Attempt<LogPage> {
        let own = self.streams.own();
        if let Some(own) = own.filter(|own| Arc::ptr_eq(&own.shard, &self.shard)) {
            let gone = || Error::lagged("the bucket's history no longer reaches back that far");
            let place = position::in_own(own, after).await?.ok_or_else(gone)?;
            if place != after {
                let mut page = LogPage::new(after);
                page.skip_to(place);
                return Ok(page);
            }
        }
        let parked = {
            let mut parked = self.parked.lock();
            let index = parked.iter().position(|(_, it)| it.position() == after);
            index.and_then(|index| parked.remove(index))
        };
        let mut reader = parked.map_or_else(|| Reader::new(after), |(_, reader)| reader);
        let page = match reader.fill(self).await {
            Ok(()) => Ok(reader.page(self).await?),
            // The stream's own answer is the one that counts.
            Err(Fault::NoBucket) => match self.head().await {
                Ok(_) => Ok(LogPage::new(after)),
                Err(fault) => Err(fault),
            },
            Err(fault) => Err(fault),
        };
        let mut parked = self.parked.lock();
        parked.truncate(PARKED_READERS);
        parked.push_front((Instant::now(), reader));
        page
    }

    /// Makes sure that the message at a position is the one that the position was made after.
    pub(super) async fn check_branch(&self, position: Position) -> Attempt<()> {
        if !position::is_checked(position) {
            return Ok(());
        }
        let there = Lookup::At(position.sequence());
        let there = self.shard.read(there, self.shard.deadline()).await?;
        if there.is_none_or(|there| position::is_of(position, &there)) {
            return Ok(());
        }
        Err(self.lost_writes())
    }

    pub(super) fn lost_writes(&self) -> Fault {
        *self.arrivals.lock() = Arrivals::default();
        Error::lagged("the server has lost writes that came before the cursor").into()
    }
}
