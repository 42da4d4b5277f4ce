//! Listings: the names of the matching subjects from the stream's leader, then each one's last
//! message, many at a time. Only the names are held in memory. A new server gives a short listing
//! in one batch.

use crate::bucket::Bucket;
use crate::jetstream::{Attempt, unavailable};
use crate::subject;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kv_core::backend::{Direction, Page, Scan, paged};
use kv_core::{Entry, Error, Item, Result, Scope};
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::time::Instant;

/// How many reads are in flight at once.
pub(crate) const READS_AT_ONCE: usize = 128;
/// A page is sized to hold about this many bytes of values.
const PAGE_BYTES: usize = 8 << 20;
/// Pages of names overlap by this many, to show that no name slipped between two.
const OVERLAP: usize = 5000;

/// A key, and the subject that holds it. They sort as listings do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    scope: Scope,
    key: String,
    pub(crate) subject: String,
}

impl Address {
    fn of(subject: String, wanted: impl Fn(&Scope, &str) -> bool) -> Option<Self> {
        let (scope, key) = subject::address(&subject).filter(|it| wanted(&it.0, &it.1))?;
        Some(Self {
            scope,
            key,
            subject,
        })
    }

    fn listed(self, entry: Attempt<Option<Entry>>) -> Result<Option<Item>> {
        let context = || format!("cannot list {:?} in {}", self.key, self.scope);
        let entry = entry.map_err(|fault| Error::from(fault).context(context()))?;
        Ok(entry.map(|entry| Item::new(self.scope, self.key, entry)))
    }
}

/// The keys that have any message, dead ones included.
pub(crate) struct Names {
    pub(crate) addresses: Vec<Address>,
    /// The stream's last sequence when the last of them had been listed.
    pub(crate) through: u64,
    mean_message_bytes: usize,
}

impl Bucket {
    /// The wanted keys under a filter, in order.
    pub(crate) async fn names(
        &self,
        filter: &str,
        wanted: impl Fn(&Scope, &str) -> bool,
    ) -> Attempt<Names> {
        let mut subjects = BTreeSet::<String>::new();
        let (mut offset, mut setbacks) = (0, 0);
        let state = loop {
            let mut info = self
                .stream
                .subjects(filter, offset, self.deadline())
                .await?;
            let page = std::mem::take(&mut info.state.subjects);
            let first = page.keys().next();
            // Pages go by position, and subjects that were removed meanwhile shift the rest.
            if offset > 0 && first.is_none_or(|first| Some(first) > subjects.last()) {
                setbacks += 1;
                if setbacks > 20 {
                    return Err(unavailable("keys are going faster than they are listed").into());
                }
                offset = offset.saturating_sub(OVERLAP * setbacks);
                continue;
            }
            let (count, end) = (page.len(), offset + page.len());
            subjects.extend(page.into_keys());
            if end >= info.total || count == 0 {
                break info.state;
            }
            offset = end - OVERLAP.min(count / 2);
        };

        let mut addresses = Vec::new();
        for full in subjects {
            let subject = full.strip_prefix(&self.stream.prefix).unwrap_or_default();
            addresses.extend(Address::of(subject.to_owned(), &wanted));
            tokio::task::coop::consume_budget().await;
        }
        addresses.sort();
        Ok(Names {
            addresses,
            through: state.last_seq,
            mean_message_bytes: (state.bytes / state.messages.max(1)) as usize,
        })
    }

    async fn item(&self, address: Address) -> Result<Option<Item>> {
        let entry = self.get(&address.subject, self.deadline()).await;
        address.listed(entry)
    }

    /// The wanted entries under a filter, in order, if the server can give them all at once.
    async fn batch(
        &self,
        filter: &str,
        wanted: impl Fn(&Scope, &str) -> bool,
    ) -> Result<Option<Vec<Item>>> {
        let patience = Instant::now() + self.timeout / 4;
        let Some(batch) = self.stream.last_of_each(filter, patience).await else {
            return Ok(None);
        };
        let found = batch.into_iter().filter_map(|message| {
            Address::of(message.subject, &wanted).map(|address| (address, message.record))
        });
        let mut found: Vec<_> = found.collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let until = self.deadline();
        let items = found.into_iter().map(async |(address, record)| {
            let entry = self.settle(&address.subject, Some(record), until).await;
            address.listed(entry)
        });
        let items = try_join_all(items.collect::<Vec<_>>()).await?;
        Ok(Some(items.into_iter().flatten().collect()))
    }
}

pub(crate) fn scan(bucket: Arc<Bucket>, scan: Scan) -> BoxStream<'static, Result<Item>> {
    let listing = async move {
        let filter = match scan.scope() {
            Some(scope) => subject::prefix_filter(scope, scan.prefix()),
            None => subject::kind_filter(scan.kind()),
        };
        let wanted =
            |scope: &Scope, key: &str| scope.kind() == scan.kind() && scan.matches_key(key);
        let is_reverse = scan.direction() == Direction::Reverse;
        let most = scan
            .limit()
            .unwrap_or(READS_AT_ONCE)
            .clamp(1, READS_AT_ONCE);
        // A filter that starts with a wildcard, or names no scope, seldom matches few subjects.
        let is_narrow = scan.scope().is_some() && filter != ">";
        // A page of a listing must not cost the values of the rest.
        if is_narrow
            && scan.limit().is_none()
            && scan.after().is_none()
            && bucket.facts().can_read_in_batches()
            && let Some(mut items) = bucket.batch(&filter, wanted).await?
        {
            if is_reverse {
                items.reverse();
            }
            return Ok(stream::iter(items).map(Ok).boxed());
        }
        let mut names = bucket.serve(|_| bucket.names(&filter, wanted)).await?;
        if is_reverse {
            names.addresses.reverse();
        }
        let first = (names.addresses.into_iter(), names.mean_message_bytes);
        // A page is read whole, so that no request waits, and times out, while the caller is busy.
        Ok::<_, Error>(paged(first, move |(mut rest, value_bytes)| {
            let bucket = bucket.clone();
            async move {
                let count = (PAGE_BYTES / value_bytes.max(1)).clamp(1, most);
                let reads = rest.by_ref().take(count).map(|it| bucket.item(it));
                let reads: Vec<_> = reads.collect();
                let items = try_join_all(reads).await?;
                let items: Vec<_> = items.into_iter().flatten().collect();
                let largest = items.iter().map(|item| item.value().len()).max();
                let next = (rest.len() > 0).then_some((rest, largest.unwrap_or(0)));
                Ok(Page::new(items, next))
            }
        }))
    };
    stream::once(listing).try_flatten().boxed()
}
