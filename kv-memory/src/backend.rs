use crate::address::Address;
use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::state::State;
use crate::sweeper::Alarm;
use crate::table::Table;
use futures::stream::{BoxStream, poll_fn};
use kv_core::backend::{
    Backend, Hub, Log, LogPage, Outcome, Page, Position, Publisher, Reply, Scan, Subscription,
    Wanted, Write, paged,
};
use kv_core::{
    Cursor, Entry, ErrorKind, Filter, HistoryLimits, Info, Item, Maintenance, Reclaimed, Result,
    Scope, StoreId,
};
use parking_lot::Mutex;
use std::convert::identity;
use std::fmt;
use std::future::ready;
use std::ops::Bound;
use std::sync::Arc;

/// How many addresses or events are copied out under one hold of the ledger's lock.
const PAGE: usize = 256;

pub(crate) struct Memory {
    state: Arc<State>,
    hub: Hub<State>,
}

impl Memory {
    pub(crate) fn new(history: HistoryLimits, max_bytes: Option<usize>) -> Self {
        let publisher = Publisher::default();
        let state = Arc::new(State {
            table: Table::new(),
            clock: Clock::new(),
            ledger: Mutex::new(Ledger::new(history, max_bytes, publisher.clone())),
            alarm: Alarm::new(),
        });
        let hub = Hub::published(state.clone(), &publisher);
        Self { state, hub }
    }
}

impl Backend for Memory {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.state
            .get(scope.encoded(), key, |entry| Reply::ready(Ok(entry)))
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        let mut may_make_room = true;
        loop {
            match self.state.apply(scope.encoded(), key, &write) {
                // Overdue entries are absent, so they must not take up room. Even a sweep that
                // finds none earns one more try, since another thread may have just removed them.
                Err(error) if error.kind() == ErrorKind::Full && may_make_room => {
                    may_make_room = self.state.sweep_batch().is_some();
                }
                result => return Reply::ready(result),
            }
        }
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let state = self.state.clone();
        let range = scan.addresses();
        let end = Address::new(&range.end, &[]);
        paged(
            Bound::Included(Address::new(&range.start, &[])),
            move |start| {
                let addresses = state.ledger.lock().addresses(start.as_ref(), &end, PAGE);
                let items = addresses.iter().filter_map(|address| {
                    let (scope, key) = scan.split(address.as_bytes())?;
                    let entry = state.get(scope.encoded(), key, identity)?;
                    Some(Item::new(scope, key, entry))
                });
                let next = addresses.get(PAGE - 1).cloned().map(Bound::Excluded);
                ready(Ok(Page::new(items.collect(), next)))
            },
        )
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(async {
            let (start, mut updates) = self.hub.subscribe(filter, after).await?.into_parts();
            let state = self.state.clone();
            // The runtime that hosts the sweeper may shut down while the watch lives on in another.
            let updates = poll_fn(move |cx| {
                state.ensure_sweeper();
                updates.as_mut().poll_next(cx)
            });
            Ok(Subscription::new(start, updates))
        })
    }

    fn id(&self) -> StoreId {
        self.state.ledger.lock().history.head().epoch()
    }

    fn info(&self) -> Reply<'_, Info> {
        let mut info = Info::new("memory", self.state.clock.precise());
        let ledger = self.state.ledger.lock();
        info.history = Some(ledger.history.limits());
        let details = [
            ("entries", ledger.entries()),
            ("bytes", ledger.bytes()),
            ("deadlines", ledger.deadline_count()),
            ("events", ledger.history.len()),
        ];
        info.details
            .extend(details.map(|(name, count)| (name.to_owned(), count.to_string())));
        Reply::ready(Ok(info))
    }

    fn maintain(&self, _: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async {
            let mut reclaimed = Reclaimed::default();
            while let Some(removed) = self.state.sweep_batch() {
                reclaimed.expired += removed as u64;
                tokio::task::yield_now().await;
            }
            Ok(reclaimed)
        })
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.state.table.clear(|| self.state.ledger.lock().wipe());
        Reply::ready(Ok(()))
    }
}

impl Log for State {
    async fn head(&self, _: usize) -> Result<Position> {
        Ok(self.ledger.lock().history.head())
    }

    async fn read(&self, _: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        let events = self.ledger.lock().history.after(after, PAGE)?;
        let mut page = LogPage::new(after);
        for event in events {
            let position = event.position;
            match event.into_change() {
                Some(change) => page.push(position, change),
                None => page.skip_to(position),
            }
        }
        Ok(page)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
