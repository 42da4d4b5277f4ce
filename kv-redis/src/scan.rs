//! Listings, a page of the index at a time.

use crate::format::{Record, damaged, shard_of, strings};
use crate::read::settle;
use crate::scripts::LIST;
use crate::shard::Shard;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::{self, BoxStream};
use kv_core::backend::{Detail, Direction, Page, Scan, paged, uptime};
use kv_core::{Item, Result, Scope, Timestamp, quote};
use std::sync::Arc;

const PAGE_KEYS: usize = 512;

pub(crate) fn scan(shards: &[Arc<Shard>], scan: Scan) -> BoxStream<'static, Result<Item>> {
    let shards = match scan.scope() {
        Some(scope) => vec![shards[shard_of(scope, shards.len())].clone()],
        None => shards.to_vec(),
    };
    let scan = Arc::new(scan);
    let listings = stream::iter(shards).flat_map(move |it| shard(it, scan.clone()));
    listings.boxed()
}

pub(crate) fn shard(shard: Arc<Shard>, scan: Arc<Scan>) -> BoxStream<'static, Result<Item>> {
    let [from, _] = bounds(&scan);
    paged(from, move |from| page(shard.clone(), scan.clone(), from))
}

/// Where the scan starts and ends, as `ZRANGE` takes them.
fn bounds(scan: &Scan) -> [Vec<u8>; 2] {
    let addresses = scan.addresses();
    let low = [b"[", &*addresses.start].concat();
    let high = [b"(", &*addresses.end].concat();
    match scan.direction() {
        Direction::Forward => [low, high],
        Direction::Reverse => [high, low],
    }
}

/// For a scan of many scopes that wants only some keys of each: the first, and the one past them.
fn wanted_keys(scan: &Scan) -> Option<(Vec<u8>, Vec<u8>)> {
    let is_choosy = !scan.prefix().is_empty() || scan.after().is_some();
    let any = Scope::cluster();
    let (range, skipped) = (scan.addresses_in(&any), any.encoded().len());
    let keys = (range.start[skipped..].into(), range.end[skipped..].into());
    (is_choosy && scan.scope().is_none()).then_some(keys)
}

async fn page(shard: Arc<Shard>, scan: Arc<Scan>, from: Vec<u8>) -> Result<Page<Vec<u8>>> {
    let most = scan.limit().unwrap_or(PAGE_KEYS).clamp(1, PAGE_KEYS);
    let ([_, to], is_reverse) = (bounds(&scan), scan.direction() == Direction::Reverse);
    let only_keys = scan.detail() == Detail::Keys;
    let arguments = (from, to, most, is_reverse, only_keys, wanted_keys(&scan));
    let (asked, effort) = ((shard.known(), uptime()), shard.effort());
    let mut reply = shard.run(&LIST, arguments, effort).await?.list()?;
    let now = Timestamp::from_micros(reply.parse()?);
    shard
        .review(asked, (now, reply.optional()?), effort)
        .await?;
    let (next, addresses, records) = (reply.optional()?, reply.bytes()?, reply.bytes()?);
    let damaged_index = || damaged("the bucket's index");
    let (addresses, records) = strings(&addresses)
        .zip(strings(&records))
        .ok_or_else(damaged_index)?;

    let mut items = Vec::with_capacity(records.len());
    let stored = addresses.iter().zip(&records);
    for (address, record) in stored.filter(|(_, record)| !record.is_empty()) {
        let (scope, key) = scan.split(address).ok_or_else(damaged_index)?;
        let named = |error: kv_core::Error| error.context(format_args!("key {}", quote(key)));
        items.push(Item::new(scope, key, Record::read(record).map_err(named)?));
    }
    if items.iter().any(|item| item.entry().is_expired_at(now)) {
        let settling = items.into_iter().map(|item| settled(&shard, item, now));
        items = join_all(settling).await.into_iter().flatten().collect();
    }
    Ok(Page::new(items, next))
}

async fn settled(shard: &Arc<Shard>, item: Item, now: Timestamp) -> Option<Item> {
    if !item.entry().is_expired_at(now) {
        return Some(item);
    }
    let (scope, key, _) = item.into_parts();
    let entry = settle(shard, &scope, &key).await?;
    Some(Item::new(scope, key, entry))
}
