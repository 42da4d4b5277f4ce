//! Listings: the [names](crate::names) of the matching subjects, and then each one's last message,
//! many at a time. Only the names are held in memory. A new server gives a short listing in one batch.

use crate::fresh::read_with_room;
use crate::jetstream::{Attempt, unavailable};
use crate::names::Address;
use crate::shard::Shard;
use crate::streams::{Part, Streams};
use crate::subject;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kv_core::backend::{Direction, Page, Scan, paged};
use kv_core::{Entry, Error, Item, Result, Scope};
use std::sync::Arc;

/// How many reads are in flight at once.
pub(crate) const READS_AT_ONCE: usize = 128;
/// A page is sized to hold about this many bytes of values.
const PAGE_BYTES: usize = 8 << 20;

impl Address {
    fn listed(self, entry: Attempt<Option<Entry>>) -> Result<Option<Item>> {
        let context = || format!("cannot list {:?} in {}", self.key, self.scope);
        let entry = entry.map_err(|fault| Error::from(fault).context(context()))?;
        Ok(entry.map(|entry| Item::new(self.scope, self.key, entry)))
    }
}

impl Shard {
    async fn item(&self, streams: &Streams, address: Address) -> Result<Option<Item>> {
        let until = self.deadline();
        let entry = read_with_room(streams, until, || self.get(&address.subject, until)).await;
        address.listed(entry)
    }

    /// The wanted entries under a filter, in order, if the server can give them all at once.
    async fn batch(
        &self,
        barrier: u64,
        filter: &str,
        wanted: impl Fn(&Scope, &str) -> bool,
    ) -> Result<Option<Vec<Item>>> {
        let until = self.deadline();
        let Some(batch) = self.vouched_batch(&[filter], barrier, until).await else {
            return Ok(None);
        };
        let found = batch.into_iter().filter_map(|message| {
            Address::of(message.subject, &wanted).map(|address| (address, message.record))
        });
        let mut found: Vec<_> = found.collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let until = self.deadline();
        let items = found.into_iter().map(async |(address, record)| {
            let last = self.see_through(Some(record), until).await?;
            let entry = self.settle(&address.subject, last, until).await;
            address.listed(entry)
        });
        let items = try_join_all(items.collect::<Vec<_>>()).await?;
        Ok(Some(items.into_iter().flatten().collect()))
    }
}

pub(crate) fn scan(streams: Arc<Streams>, scan: Scan) -> BoxStream<'static, Result<Item>> {
    let listing = async move {
        let (part, until) = (Part::of(scan.kind()), streams.cluster.deadline());
        let Some(shard) = streams.holding(part, until).await?.cloned() else {
            return Ok(stream::empty().boxed());
        };
        shard.catch_up(until).await?;
        streams.confirm(&shard, until).await?;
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
        let until = shard.deadline();
        let barrier = read_with_room(&streams, until, || shard.barrier(until)).await?;
        // A page of a listing must not cost the values of the rest.
        if is_narrow
            && scan.limit().is_none()
            && scan.after().is_none()
            && shard.facts().can_read_in_batches()
            && let Some(mut items) = shard.batch(barrier, &filter, wanted).await?
        {
            check_holder(&streams, part, &shard).await?;
            if is_reverse {
                items.reverse();
            }
            return Ok(stream::iter(items).map(Ok).boxed());
        }
        let names = shard.names_after(barrier, &filter).await?;
        let message_bytes = names.mean_message_bytes;
        let mut addresses = names.addresses(wanted).await?;
        if is_reverse {
            addresses.reverse();
        }
        let first = (addresses.into_iter(), message_bytes);
        // A page is read whole, so that no request waits, and times out, while the caller is busy.
        Ok::<_, Error>(paged(first, move |(mut rest, value_bytes)| {
            let (streams, shard) = (streams.clone(), shard.clone());
            async move {
                let count = (PAGE_BYTES / value_bytes.max(1)).clamp(1, most);
                let reads = rest.by_ref().take(count).map(|it| shard.item(&streams, it));
                let reads: Vec<_> = reads.collect();
                let items = try_join_all(reads).await?;
                check_holder(&streams, part, &shard).await?;
                let items: Vec<_> = items.into_iter().flatten().collect();
                let largest = items.iter().map(|item| item.value().len()).max();
                let next = (rest.len() > 0).then_some((rest, largest.unwrap_or(0)));
                Ok(Page::new(items, next))
            }
        }))
    };
    stream::once(listing).try_flatten().boxed()
}

/// Keys look absent in a stream that was replaced meanwhile, or that their scopes have left.
async fn check_holder(streams: &Streams, part: Part, shard: &Arc<Shard>) -> Attempt<()> {
    let until = shard.deadline();
    streams.confirm(shard, until).await?;
    match streams.holding(part, until).await? {
        Some(holder) if Arc::ptr_eq(holder, shard) => Ok(()),
        _ => Err(unavailable("the bucket was converted to format 2 during the listing").into()),
    }
}
