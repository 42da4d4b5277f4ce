//! Reads the headers of a range of messages.

use crate::bucket::Bucket;
use crate::jetstream::{Attempt, Delivery, Feed, Lookup, Payloads, unavailable};
use futures::future::try_join_all;
use std::ops::RangeInclusive;

const GAPS_AT_ONCE: usize = 32;

pub(super) struct Span<'a> {
    bucket: &'a Bucket,
    feed: Option<Feed>,
    next: u64,
    last: u64,
}

impl<'a> Span<'a> {
    pub(super) fn new(bucket: &'a Bucket, range: RangeInclusive<u64>) -> Self {
        Self {
            bucket,
            feed: None,
            next: *range.start(),
            last: *range.end(),
        }
    }

    /// Every message before this has been given.
    pub(super) fn reached(&self) -> u64 {
        self.next
    }

    pub(super) fn is_done(&self) -> bool {
        self.next > self.last
    }

    /// The next messages, if any. Only the leader can say that there are no more.
    pub(super) async fn next(&mut self) -> Attempt<Option<Vec<Delivery>>> {
        let until = self.bucket.deadline();
        while !self.is_done() {
            let mut feed = match self.feed.take() {
                Some(feed) => feed,
                None => (self.bucket.stream.feed(self.next, Payloads::Omitted, until)).await?,
            };
            let mut batch = match feed.next().await {
                Ok(batch) => {
                    self.feed = Some(feed);
                    batch
                }
                Err(error) if error.is_transient() => Vec::new(),
                Err(error) => return Err(error.into()),
            };
            if let Some(skip) = self.first_skip(&batch).await? {
                batch.truncate(skip);
                self.feed = None;
            }
            if let Some(newest) = batch.last().map(|it| it.record.sequence) {
                batch.retain(|it| (self.next..=self.last).contains(&it.record.sequence));
                self.next = self.next.max(newest.min(self.last) + 1);
                return Ok(Some(batch));
            }
            let rest = Lookup::From(">", self.next);
            if self.bucket.read(rest, until).await?.is_none() {
                self.next = self.last + 1;
            } else if tokio::time::Instant::now() >= until {
                return Err(unavailable("the NATS consumer is behind its stream").into());
            }
        }
        Ok(None)
    }

    /// The first delivery that follows a message which the feed passed over. NATS 2.9 moves every
    /// consumer forward when anyone purges a subject, and a message unseen would be taken for dead.
    async fn first_skip(&self, batch: &[Delivery]) -> Attempt<Option<usize>> {
        let bucket = self.bucket;
        if bucket.facts().server >= [2, 10, 0] {
            return Ok(None);
        }
        let (mut gaps, mut next) = (Vec::new(), self.next);
        for (index, sequence) in batch.iter().map(|it| it.record.sequence).enumerate() {
            if next < sequence && next <= self.last {
                gaps.push((index, next..sequence));
            }
            next = next.max(sequence + 1);
        }
        for gaps in gaps.chunks(GAPS_AT_ONCE) {
            let read = |start| bucket.read(Lookup::From(">", start), bucket.deadline());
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
