//! Reads a range of messages, in order and without passing over any.

use crate::jetstream::{Attempt, Delivery, Feed, Lookup, Payloads, unavailable};
use crate::shard::Shard;
use crate::subject::BARRIER;
use futures::future::try_join_all;
use std::ops::RangeInclusive;
use tokio::time::Instant;

const GAPS_AT_ONCE: usize = 32;

pub(crate) struct Span<'a> {
    shard: &'a Shard,
    filter: &'a str,
    /// What the subjects that are given start with.
    prefix: &'a str,
    payloads: Payloads,
    feed: Option<Feed>,
    next: u64,
    last: u64,
    /// Whether it goes on past `last` until the feed has nothing more.
    is_open: bool,
    /// Whether there may be nothing more, so that the leader is asked before the feed.
    seems_done: bool,
    /// A stored barrier that the feed must reach, or 0. A replaced leader says "no more" too soon.
    barrier: u64,
}

impl<'a> Span<'a> {
    /// The headers of every message in the range.
    pub(crate) fn new(shard: &'a Shard, range: RangeInclusive<u64>) -> Self {
        Self {
            shard,
            filter: ">",
            prefix: "",
            payloads: Payloads::Omitted,
            feed: None,
            next: *range.start(),
            last: *range.end(),
            is_open: false,
            seems_done: false,
            barrier: 0,
        }
    }

    /// The headers of every message under a filter. It reads on to the stream's present end, where
    /// a key is found whose message was replaced and removed meanwhile. Given a
    /// [barrier](Shard::barrier), it gets at least that far, and gives the barriers too.
    pub(crate) async fn all_under(
        shard: &'a Shard,
        filter: &'a str,
        barrier: u64,
    ) -> Attempt<Self> {
        let (facts, info) = shard.refresh(shard.deadline()).await?;
        let last = info.state.last_seq.max(shard.newest()).max(barrier);
        Ok(Self {
            is_open: true,
            barrier: if facts.stores_barriers() { barrier } else { 0 },
            ..Self::new(shard, 1..=last).under(filter)
        })
    }

    pub(crate) fn under(mut self, filter: &'a str) -> Self {
        (self.filter, self.seems_done) = (filter, true);
        self
    }

    /// Reads every message, and applies the filter here. Its only wildcard must be a last `>`.
    ///
    /// To start a filtered read, the server visits each subject that matches, several times over,
    /// and holds up writes meanwhile. Among millions that takes longer than a request may.
    pub(crate) fn sifted_here(mut self) -> Self {
        (self.prefix, self.filter) = (self.filter.trim_end_matches('>'), ">");
        self
    }

    pub(crate) fn with_values(mut self) -> Self {
        self.payloads = Payloads::Included;
        self
    }

    /// Every message before this has been given.
    pub(crate) fn reached(&self) -> u64 {
        self.next
    }

    pub(crate) fn is_done(&self) -> bool {
        self.next > self.last
    }

    /// The next messages, if any. Only the leader can say that there are no more.
    pub(crate) async fn next(&mut self) -> Attempt<Option<Vec<Delivery>>> {
        let until = self.shard.deadline();
        let behind = || unavailable("the NATS consumer is behind its stream").into();
        while !self.is_done() {
            if self.next <= self.barrier {
                if Instant::now() >= until {
                    return Err(behind());
                }
            } else if self.seems_done {
                let rest = Lookup::From(self.filter, self.next);
                match self.shard.read(rest, until).await? {
                    Some(_) if Instant::now() >= until => return Err(behind()),
                    Some(rest) if self.is_open => self.last = self.last.max(rest.sequence),
                    Some(rest) if rest.sequence <= self.last => {}
                    _ => break,
                }
            }
            let mut batch = self.fetch(until).await?;
            self.seems_done = batch.last().is_none_or(|it| it.pending == 0);
            if let Some(newest) = batch.last().map(|it| it.record.sequence) {
                if self.is_open {
                    self.last = self.last.max(newest + u64::from(!self.seems_done));
                }
                batch.retain(|it| (self.next..=self.last).contains(&it.record.sequence));
                batch.retain(|it| it.subject.starts_with(self.prefix));
                self.next = self.next.max(newest.min(self.last) + 1);
                return Ok(Some(batch));
            }
        }
        self.next = self.next.max(self.last + 1);
        Ok(None)
    }

    async fn fetch(&mut self, until: Instant) -> Attempt<Vec<Delivery>> {
        let mut feed = match self.feed.take() {
            Some(feed) => feed,
            None => {
                let (stream, mut filters) = (&self.shard.stream, vec![self.filter]);
                filters.extend((self.barrier > 0 && self.filter != ">").then_some(BARRIER));
                (stream.feed_under(&filters, self.next, self.payloads, until)).await?
            }
        };
        let mut batch = match feed.next().await {
            Ok(batch) => batch,
            Err(error) if error.is_transient() => return Ok(Vec::new()),
            Err(error) => return Err(error.into()),
        };
        match self.first_skip(&batch).await? {
            Some(skip) => batch.truncate(skip),
            None => self.feed = Some(feed),
        }
        Ok(batch)
    }

    /// The first delivery that follows a message which the feed passed over. NATS 2.9 moves every
    /// consumer forward when anyone purges a subject, and a message unseen would be taken for dead.
    async fn first_skip(&self, batch: &[Delivery]) -> Attempt<Option<usize>> {
        let shard = self.shard;
        if shard.facts().server >= [2, 10, 0] {
            return Ok(None);
        }
        let (mut gaps, mut next) = (Vec::new(), self.next);
        for (index, sequence) in batch.iter().map(|it| it.record.sequence).enumerate() {
            if next < sequence && (next <= self.last || self.is_open) {
                gaps.push((index, next..sequence));
            }
            next = next.max(sequence + 1);
        }
        for gaps in gaps.chunks(GAPS_AT_ONCE) {
            let read = |start| shard.read(Lookup::From(self.filter, start), shard.deadline());
            let reads: Vec<_> = gaps.iter().map(|(_, gap)| read(gap.start)).collect();
            for ((index, gap), found) in gaps.iter().zip(try_join_all(reads).await?) {
                if found.is_some_and(|found| gap.contains(&found.sequence)) {
                    return Ok(Some(*index));
                }
            }
        }
        Ok(None)
    }
}
