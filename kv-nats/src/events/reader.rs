//! Reads the stream onward from a position, proving that no message is missing.

use super::log::{EventLog, after_message};
use super::previous::{Before, Inquiry, Recent};
use crate::bucket::Bucket;
use crate::compaction::Ledger;
use crate::jetstream::{Attempt, Delivery, Fault, Feed, Lookup, Payloads, unavailable};
use crate::record::{Record, State};
use crate::subject;
use futures::future::try_join_all;
use kv_core::backend::{Change, LogPage, Position, checkpoints};
use kv_core::{Error, OldValue, Revision, Scope};
use std::collections::VecDeque;

/// How many old values are looked up at once.
const LOOKUPS_AT_ONCE: usize = 32;
const PAGE_BYTES: usize = 2 << 20;

pub(super) struct Reader {
    position: Position,
    feed: Option<Feed>,
    /// The messages that directly follow the position.
    backlog: VecDeque<Delivery>,
    /// Set when the stream had the next message, and the feed did not bring it.
    overdue: bool,
    recent: Recent,
}

impl Reader {
    pub(super) fn new(position: Position) -> Self {
        Self {
            position,
            feed: None,
            backlog: VecDeque::new(),
            overdue: false,
            recent: Recent::new(position.sequence()),
        }
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    fn next_sequence(&self) -> u64 {
        let whole = u64::from(self.position.step() > 0);
        self.position.sequence().saturating_add(whole)
    }

    /// Waits a moment for messages, unless some are at hand. After a failure it can be tried again.
    pub(super) async fn fill(&mut self, log: &EventLog) -> Attempt<()> {
        if !self.backlog.is_empty() {
            return Ok(());
        }
        let bucket = &log.bucket;
        let first = self.next_sequence();
        let mut feed = match self.feed.take() {
            Some(feed) => feed,
            None => {
                let feed = bucket
                    .stream
                    .feed(first, Payloads::Included, bucket.deadline());
                let feed = feed.await?;
                self.check_stream(log).await?;
                check_horizon(bucket, first).await?;
                self.overdue = false;
                feed
            }
        };
        let deliveries = feed.next().await?;
        if deliveries.is_empty() {
            let has_more = self.check_stream(log).await? >= first;
            if has_more && self.overdue {
                return Err(explain_gap(bucket, first).await);
            }
            self.overdue = has_more;
        }
        // A replica that is behind may start early.
        for delivery in deliveries
            .into_iter()
            .filter(|it| it.record.sequence >= first)
        {
            self.overdue = false;
            if delivery.record.sequence == first + self.backlog.len() as u64 {
                self.backlog.push_back(delivery);
            } else if self.backlog.is_empty() {
                return Err(explain_gap(bucket, first).await);
            } else {
                // What precedes the gap is given first, and a new feed then meets it again.
                return Ok(());
            }
        }
        self.feed = Some(feed);
        Ok(())
    }

    /// Makes sure that the position is one of this stream, and gives its last sequence.
    async fn check_stream(&self, log: &EventLog) -> Attempt<u64> {
        log.note_reached(self.position);
        let newest = log.newest().await?;
        if newest.epoch() != self.position.epoch() {
            return Err(Error::lagged("the bucket was removed and created anew").into());
        } else if newest.sequence() < self.position.sequence() {
            return Err(Error::lagged("the server has lost the latest writes").into());
        }
        Ok(newest.sequence())
    }

    /// Turns messages at hand into events. After a failure the reader is of no further use.
    pub(super) async fn page(&mut self, log: &EventLog) -> Attempt<LogPage> {
        let (start, id) = (self.position, self.position.epoch());
        let mut page = LogPage::new(start);
        let (mut bytes, mut first_searched) = (0, None);
        while bytes < PAGE_BYTES && !self.backlog.is_empty() {
            let (inquiries, mut unwanted) = self.take_inquiries(log);
            let answers = try_join_all(inquiries.iter().map(|it| it.answer(log))).await?;
            for (inquiry, answer) in inquiries.into_iter().zip(answers) {
                let Inquiry {
                    scope, key, record, ..
                } = inquiry;
                if answer.searched {
                    first_searched.get_or_insert(record.sequence);
                }
                let before = after_message(id, record.sequence - 1);
                pass_over(&mut page, &mut unwanted, before);
                let changes = changes(scope, key, &record, answer.before);
                let count = changes.len();
                for (index, change) in changes.into_iter().enumerate() {
                    let position = Position::new(id, record.sequence, u8::from(index + 1 == count));
                    if position > start {
                        bytes += change.size();
                        page.push(position, change);
                    }
                }
            }
            pass_over(&mut page, &mut unwanted, self.position);
        }
        // A search proves nothing if compaction may have removed what it looked for.
        if let Some(sequence) = first_searched {
            check_horizon(&log.bucket, sequence).await?;
        }
        log.note_reached(self.position);
        Ok(page)
    }

    fn take_inquiries(&mut self, log: &EventLog) -> (Vec<Inquiry>, Unwanted) {
        let (mut inquiries, mut unwanted) = (Vec::new(), Unwanted::new());
        while inquiries.len() < LOOKUPS_AT_ONCE
            && let Some(Delivery {
                subject, record, ..
            }) = self.backlog.pop_front()
        {
            self.position = after_message(self.position.epoch(), record.sequence);
            let address = subject::address(&subject);
            let Some((scope, key)) = address.filter(|it| !checkpoints::is_scope(&it.0)) else {
                continue;
            };
            if !log.interests.cover(&scope, &key) {
                self.recent.forget(&subject);
                unwanted.push_back((self.position, scope, key));
                continue;
            }
            log.deadlines
                .note(&subject, record.sequence, record.state.deadline());
            let inquiry = self.recent.inquire(subject, scope, key, record);
            if inquiry.record.copy_of().is_none() {
                inquiries.push(inquiry);
            }
        }
        (inquiries, unwanted)
    }
}

/// The messages that no watch wants.
type Unwanted = VecDeque<(Position, Scope, String)>;

/// Moves the page's end up to `end`, over unwanted messages and those that are no events.
fn pass_over(page: &mut LogPage, unwanted: &mut Unwanted, end: Position) {
    let count = unwanted.partition_point(|(position, ..)| *position <= end);
    for (position, scope, key) in unwanted.drain(..count) {
        page.skip_to(after_message(position.epoch(), position.sequence() - 1));
        page.pass_over(position, scope, key);
    }
    page.skip_to(end);
}

/// A message's events: none, one, or an expiry and then a write.
fn changes(scope: Scope, key: String, record: &Record, before: Before) -> Vec<Change> {
    let (revision, time) = (Revision::new(record.sequence), record.time);
    let removed =
        |old, deadline| Change::removed(scope.clone(), &*key, revision, time, old, deadline);
    let written = |entry, old| Change::written(scope.clone(), &*key, entry, old);
    // One damaged deadline must not end every watch that shares this reader.
    match (before, record.readable_part()) {
        (Before::Absent, None) => vec![],
        (Before::Absent, Some(entry)) => vec![written(entry, OldValue::Absent)],
        (Before::Live(old), None) => vec![removed(
            old,
            (record.state == State::AgedOut).then_some(time),
        )],
        (Before::Live(old), Some(entry)) => vec![written(entry, old)],
        (Before::Overdue(old, deadline), None) => vec![removed(old, Some(deadline))],
        (Before::Overdue(old, deadline), Some(entry)) => {
            vec![
                removed(old, Some(deadline)),
                written(entry, OldValue::Absent),
            ]
        }
    }
}

async fn check_horizon(bucket: &Bucket, sequence: u64) -> Attempt<()> {
    if Ledger::read(bucket, bucket.deadline()).await?.horizon < sequence {
        return Ok(());
    }
    Err(Error::lagged("the bucket's history no longer reaches back that far").into())
}

/// Asks the leader whether a message that a feed passed over is really gone.
async fn explain_gap(bucket: &Bucket, sequence: u64) -> Fault {
    let cause = match bucket.read(Lookup::At(sequence), bucket.deadline()).await {
        Err(fault) => return fault,
        Ok(Some(_)) => return unavailable("the NATS consumer is behind its stream").into(),
        Ok(None) if bucket.facts().is_deep() => {
            "an event was compacted or purged before it was read"
        }
        Ok(None) => {
            "the bucket keeps so little history that an event was gone before it was read; \
             `kv maintain --upgrade` deepens it"
        }
    };
    Error::lagged(cause).into()
}
