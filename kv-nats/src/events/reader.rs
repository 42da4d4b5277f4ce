//! Reads a stream onward from a position, proving that no event is missing.

use super::gaps::{self, Gaps};
use super::position;
use super::previous::{Before, Inquiry, Recent};
use super::stream_log::StreamLog;
use crate::compaction::Ledger;
use crate::jetstream::{Attempt, Delivery, Feed, Payloads, unavailable};
use crate::record::{Record, State};
use crate::shard::Shard;
use crate::streams::Part;
use crate::subject::{self, LAPSE};
use futures::future::try_join_all;
use kv_core::backend::{Change, LogPage, Position, checkpoints};
use kv_core::{Error, OldValue, Scope};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How many old values are looked up at once.
const LOOKUPS_AT_ONCE: usize = 32;
const PAGE_BYTES: usize = 2 << 20;
/// A watch resumes only if its first page comes within the timeout, however slow the lookups are.
const PAGE_TIME: Duration = Duration::from_millis(100);

pub(super) struct Reader {
    position: Position,
    feed: Option<Feed>,
    /// The messages that follow the position, with nothing but harmless gaps between them.
    backlog: VecDeque<Delivery>,
    /// Set when the stream had the next message, and the feed did not bring it.
    overdue: bool,
    /// The stream's head, if only a harmless gap lies before it.
    beyond_gap: Option<Position>,
    gaps: Gaps,
    recent: Recent,
}

/// What a message is to the handle's watches.
enum Item {
    NoEvent,
    Unwanted(Scope, String),
    Wanted(Box<Inquiry>),
}

impl Reader {
    pub(super) fn new(position: Position) -> Self {
        Self {
            position,
            feed: None,
            backlog: VecDeque::new(),
            overdue: false,
            beyond_gap: None,
            gaps: Gaps::default(),
            recent: Recent::new(position.sequence()),
        }
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// Waits a moment for messages, unless some are at hand. After a failure it can be tried again.
    pub(super) async fn fill(&mut self, log: &StreamLog) -> Attempt<()> {
        if !self.backlog.is_empty() {
            return Ok(());
        }
        let shard = &log.shard;
        let first = position::passed(self.position).saturating_add(1);
        let mut feed = match self.feed.take() {
            Some(feed) => feed,
            None => {
                let feed = (shard.stream).feed(first, Payloads::Included, shard.deadline());
                let feed = feed.await?;
                self.check_stream(log).await?;
                log.check_branch(self.position).await?;
                check_horizon(shard, first).await?;
                self.overdue = false;
                feed
            }
        };
        let mut deliveries = feed.next().await?;
        let is_decided = shard.void_tears(&mut deliveries).await?;
        if !is_decided && deliveries.is_empty() {
            return Err(unavailable("the stream ends with an unfinished transaction").into());
        }
        if deliveries.is_empty() {
            let head = self.check_stream(log).await?;
            let missing = first..head.sequence() + 1;
            if !missing.is_empty() && self.overdue {
                if !self.gaps.is_harmless(log, missing.clone(), None).await? {
                    return Err(gaps::explain(log, first).await);
                }
                self.beyond_gap = Some(head);
            }
            self.overdue = !missing.is_empty() && !self.overdue;
        }
        // A replica that is behind may start early.
        for delivery in (deliveries.into_iter()).filter(|it| it.record.sequence >= first) {
            self.overdue = false;
            let next = (self.backlog.back()).map_or(first, |it| it.record.sequence + 1);
            let Record { sequence, time, .. } = delivery.record;
            let is_lapse = delivery.subject == LAPSE;
            let follows = sequence == next
                || (self.gaps.is_harmless(log, next..sequence, Some(time))).await?;
            if follows && !is_lapse {
                self.gaps.last_time = Some(time);
                self.backlog.push_back(delivery);
            } else if !self.backlog.is_empty() {
                // What precedes the obstacle is given first, and a new feed then meets it again.
                return Ok(());
            } else if follows {
                let cause = "the server was full, so overdue entries were removed without events";
                return Err(Error::lagged(cause).into());
            } else {
                return Err(gaps::explain(log, first).await);
            }
        }
        self.feed = is_decided.then_some(feed);
        Ok(())
    }

    /// Makes sure that the stream has got as far as the position, and gives its head.
    async fn check_stream(&self, log: &StreamLog) -> Attempt<Position> {
        log.reached.note(self.position);
        let head = log.head().await?;
        if head.epoch() != self.position.epoch() {
            return Err(Error::lagged("the bucket was removed and created anew").into());
        } else if head.sequence() < self.position.sequence() {
            return Err(log.lost_writes());
        }
        Ok(head)
    }

    /// Turns messages at hand into events. After a failure the reader is of no further use.
    pub(super) async fn page(&mut self, log: &StreamLog) -> Attempt<LogPage> {
        let start = self.position;
        let mut page = LogPage::new(start);
        if let Some(head) = self.beyond_gap.take() {
            self.position = head;
            self.recent.note_gap(head.sequence());
            page.skip_to(head);
        }
        let (mut bytes, mut first_searched, began) = (0, None, Instant::now());
        while bytes < PAGE_BYTES && !self.backlog.is_empty() {
            let items = self.take_items(log);
            let answers = items.iter().filter_map(|(_, item, _)| match item {
                Item::Wanted(inquiry) => Some(inquiry.answer(log)),
                _ => None,
            });
            let mut answers = try_join_all(answers.collect::<Vec<_>>()).await?.into_iter();
            for (end, item, continues) in items {
                match item {
                    Item::NoEvent => {}
                    Item::Unwanted(scope, key) => page.pass_over(end, scope, key),
                    Item::Wanted(inquiry) => {
                        let Some(answer) = answers.next() else { break };
                        first_searched = first_searched.or(answer.searched.then_some(end));
                        let inside = position::inside(end);
                        let changes = changes(*inquiry, answer.before);
                        let placed = [inside, end].into_iter().zip(changes);
                        for (position, change) in placed.filter(|it| position::follows(it.0, start))
                        {
                            let Some(change) = change else { continue };
                            bytes += change.size();
                            page.push(position, change);
                        }
                    }
                }
                page.skip_to(end);
                if continues {
                    page.continue_commit();
                }
            }
            if began.elapsed() >= PAGE_TIME {
                break;
            }
        }
        // A search proves nothing if compaction may have removed what it looked for.
        if let Some(searched) = first_searched {
            check_horizon(&log.shard, searched.sequence()).await?;
        }
        log.reached.note(self.position);
        Ok(page)
    }

    /// Takes messages from the backlog, each with the position after it and whether the next one
    /// belongs to the same commit.
    fn take_items(&mut self, log: &StreamLog) -> Vec<(Position, Item, bool)> {
        let (mut items, mut wanted) = (Vec::new(), 0);
        while wanted < LOOKUPS_AT_ONCE
            && let Some(delivery) = self.backlog.pop_front()
        {
            let previous = position::passed(self.position);
            self.position = position::after(self.position.epoch(), &delivery.record);
            let continues = delivery.record.unproven_batch().is_some();
            let item = self.classify(log, delivery, previous);
            wanted += usize::from(matches!(item, Item::Wanted(_)));
            let continues = continues && !matches!(item, Item::NoEvent);
            items.push((self.position, item, continues));
        }
        items
    }

    fn classify(&mut self, log: &StreamLog, delivery: Delivery, previous: u64) -> Item {
        let Delivery {
            subject, record, ..
        } = delivery;
        let sequence = record.sequence;
        if sequence > previous + 1 {
            self.recent.note_gap(sequence);
        }
        let address = subject::address(&subject).filter(|(scope, _)| {
            Part::of(scope.kind()) == log.part && !checkpoints::is_scope(scope)
        });
        let is_wanted = (address.as_ref()).is_some_and(|it| log.interests.cover(&it.0, &it.1));
        (log.arrivals.lock()).pass(previous, sequence, is_wanted.then_some(&subject));
        let Some((scope, key)) = address else {
            return Item::NoEvent;
        };
        if !is_wanted {
            self.recent.forget(&subject);
            return Item::Unwanted(scope, key);
        }
        let record = record.aging(log.shard.facts().max_age());
        (log.deadlines).note(&subject, sequence, record.state.deadline());
        let inquiry = self.recent.inquire(subject, scope, key, record);
        match inquiry.record.is_copy() {
            true => Item::NoEvent,
            false => Item::Wanted(inquiry.into()),
        }
    }
}

/// A message's events: perhaps an expiry that its write met, and then perhaps its own.
fn changes(inquiry: Inquiry, before: Before) -> [Option<Change>; 2] {
    let (scope, key, record) = (&inquiry.scope, &*inquiry.key, &inquiry.record);
    let (revision, time) = (record.origin().revision, record.time);
    let removed =
        |old, deadline| Change::removed(scope.clone(), key, revision, time, old, deadline);
    let written = |entry, old| Change::written(scope.clone(), key, entry, old);
    // One damaged deadline must not end every watch that shares this reader.
    match (before, record.readable_part()) {
        (Before::Absent, None) => [None, None],
        (Before::Absent, Some(entry)) => [None, Some(written(entry, OldValue::Absent))],
        (Before::Live(old), None) => {
            let deadline = (record.state == State::AgedOut).then_some(time);
            [None, Some(removed(old, deadline))]
        }
        (Before::Live(old), Some(entry)) => [None, Some(written(entry, old))],
        (Before::Overdue(old, deadline), None) => [None, Some(removed(old, Some(deadline)))],
        (Before::Overdue(old, deadline), Some(entry)) => [
            Some(removed(old, Some(deadline))),
            Some(written(entry, OldValue::Absent)),
        ],
    }
}

async fn check_horizon(shard: &Shard, sequence: u64) -> Attempt<()> {
    if Ledger::read(shard, shard.deadline()).await?.horizon < sequence {
        return Ok(());
    }
    Err(Error::lagged("the bucket's history no longer reaches back that far").into())
}
