//! Listings, a page of the index at a time.

use crate::format::{Record, damaged, shard_of, strings};
use crate::scripts::LIST;
use crate::shard::Shard;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kv_core::backend::{Detail, Page, Scan, paged};
use kv_core::{Item, Result, Timestamp};
use std::sync::Arc;

const PAGE_KEYS: usize = 512;

pub(crate) fn scan(shards: &[Arc<Shard>], scan: Scan) -> BoxStream<'static, Result<Item>> {
    let shards = match scan.scope() {
        Some(scope) => vec![shards[shard_of(scope, shards.len())].clone()],
        None => shards.to_vec(),
    };
    let scan = Arc::new(scan);
    let listings = stream::iter(shards).flat_map(move |shard| {
        let (scan, from) = (scan.clone(), [b"[", &*scan.addresses().start].concat());
        paged(from, move |from| page(shard.clone(), scan.clone(), from))
    });
    listings.boxed()
}

/// `from` is a lower bound as `ZRANGEBYLEX` takes it.
async fn page(shard: Arc<Shard>, scan: Arc<Scan>, from: Vec<u8>) -> Result<Page<Vec<u8>>> {
    let to = [b"(", &*scan.addresses().end].concat();
    let arguments = (from, to, PAGE_KEYS, scan.detail() == Detail::Keys);
    let mut reply = shard.run(&LIST, arguments, shard.effort()).await?.list()?;
    let now = Timestamp::from_micros(reply.parse()?);
    shard.state(reply.optional()?)?;
    let (addresses, records) = (reply.bytes()?, reply.bytes()?);
    let damaged_index = || damaged("the bucket's index");
    let (addresses, records) = strings(&addresses)
        .zip(strings(&records))
        .ok_or_else(damaged_index)?;

    let mut items = Vec::with_capacity(records.len());
    let stored = addresses.iter().zip(&records);
    for (address, record) in stored.filter(|(_, record)| !record.is_empty()) {
        let (scope, key) = scan.split(address).ok_or_else(damaged_index)?;
        let entry = Record::read(record).map_err(|it| it.context(format_args!("key {key:?}")))?;
        if !entry.is_expired_at(now) {
            items.push(Item::new(scope, key, entry));
        }
    }
    let more = addresses.len() == PAGE_KEYS || records.len() < addresses.len();
    let last = addresses.iter().take(records.len()).next_back();
    let next = last.filter(|_| more).map(|last| [b"(", *last].concat());
    Ok(Page::new(items, next))
}
