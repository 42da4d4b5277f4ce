//! Reads the headers of a range of messages.

use crate::bucket::Bucket;
use crate::jetstream::{Attempt, Delivery, Feed, Payloads, unavailable};
use std::ops::RangeInclusive;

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
            if let Some(newest) = batch.last().map(|it| it.record.sequence) {
                batch.retain(|it| (self.next..=self.last).contains(&it.record.sequence));
                self.next = self.next.max(newest.min(self.last) + 1);
                return Ok(Some(batch));
            }
            let rest = crate::jetstream::Lookup::From(">", self.next);
            if self.bucket.read(rest, until).await?.is_none() {
                self.next = self.last + 1;
            } else if tokio::time::Instant::now() >= until {
                return Err(unavailable("the NATS consumer is behind its stream").into());
            }
        }
        Ok(None)
    }
}
