use crate::bucket::Bucket;
use crate::ledger::Ledger;
use crate::overwrite::overwrite;
use futures::stream::{BoxStream, poll_fn};
use kv_core::backend::{
    Backend, Committed, Direction, Hub, Page, Publisher, Reply, Scan, Subscription, Transaction,
    paged,
};
use kv_core::{
    Cursor, Entry, Filter, HistoryLimits, Info, Item, Maintenance, Reclaimed, Result, Scope,
    StoreId,
};
use std::fmt;
use std::future::ready;
use std::sync::Arc;

/// How many addresses a listing copies out under one hold of the ledger's lock.
const PAGE: usize = 256;

pub(crate) struct Memory {
    bucket: Arc<Bucket>,
    hub: Hub<Bucket>,
    publisher: Publisher,
    is_capped: bool,
}

impl Memory {
    pub(crate) fn new(history: HistoryLimits, max_bytes: Option<usize>) -> Self {
        let publisher = Publisher::default();
        let bucket = Bucket::new(Ledger::new(history, max_bytes, publisher.clone()));
        let hub = Hub::published(bucket.clone(), &publisher);
        Self {
            bucket,
            hub,
            publisher,
            is_capped: max_bytes.is_some(),
        }
    }
}

impl Backend for Memory {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::ready(Ok(self.bucket.get(scope, key)))
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        if let [step] = transaction.steps()
            && !self.is_capped
            && let Some(outcome) = overwrite(&self.bucket, &self.publisher, scope, step)
        {
            return Reply::ready(Ok(outcome.into()));
        }
        Reply::ready(self.bucket.commit(scope, &transaction))
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let bucket = self.bucket.clone();
        paged(scan.addresses(), move |mut range| {
            let addresses = bucket
                .ledger
                .lock()
                .addresses(&range, scan.direction(), PAGE);
            let items = addresses.iter().filter_map(|address| {
                let (scope, key) = scan.split(address).filter(|it| scan.matches_key(it.1))?;
                let entry = bucket.get(&scope, key)?;
                Some(Item::new(scope, key, entry))
            });
            let rest = addresses.get(PAGE - 1).map(|last| {
                match scan.direction() {
                    Direction::Forward => range.start = [last, &[0][..]].concat(),
                    Direction::Reverse => range.end = last.to_vec(),
                }
                range
            });
            ready(Ok(Page::new(items.collect(), rest)))
        })
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(async {
            let (start, mut updates) = self.hub.subscribe(filter, after).await?.into_parts();
            let bucket = self.bucket.clone();
            // The runtime that hosts the sweeper may shut down while the watch lives on in another.
            let updates = poll_fn(move |cx| {
                bucket.sweeper.revive();
                updates.as_mut().poll_next(cx)
            });
            Ok(Subscription::new(start, updates))
        })
    }

    fn oldest(&self) -> Reply<'_, Cursor> {
        Reply::later(self.hub.oldest())
    }

    fn id(&self) -> StoreId {
        self.bucket.ledger.lock().history.head().epoch()
    }

    fn info(&self) -> Reply<'_, Info> {
        let mut info = Info::new("memory", self.bucket.clock.now());
        let ledger = self.bucket.ledger.lock();
        info.history = Some(ledger.history.limits());
        let details = (ledger.counts()).map(|(name, count)| (name.to_owned(), count.to_string()));
        info.details.extend(details);
        Reply::ready(Ok(info))
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async move {
            let mut reclaimed = Reclaimed::default();
            while let (removed @ 1.., _) = self.bucket.sweep() {
                reclaimed.expired += removed as u64;
                tokio::task::yield_now().await;
            }
            if maintenance == Maintenance::DropHistory {
                reclaimed.events = self.bucket.ledger.lock().history.clear();
            }
            Ok(reclaimed)
        })
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.bucket.ledger.lock().wipe(&self.bucket.table);
        Reply::ready(Ok(()))
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
