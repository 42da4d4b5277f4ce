//! The contract's operations, each handed to the reading or the writing thread.

use crate::Synchronous;
use crate::bucket_row::BucketRow;
use crate::clock::now;
use crate::entries::{self, address};
use crate::log::SqliteLog;
use crate::reads::{self, settle, settle_page};
use crate::schema::{self, number};
use crate::session::Session;
use crate::shared::Shared;
use crate::worker::{Worker, WorkerThread};
use futures::stream::BoxStream;
use kv_core::backend::{
    Backend, Committed, Disruption, Hub, Page, Reply, Scan, Subscription, Transaction, paged,
};
use kv_core::{Cursor, Entry, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope, StoreId};
use std::fmt;
use std::sync::Arc;

pub(crate) struct SqliteBackend {
    reader: Worker,
    writer: Worker,
    shared: Arc<Shared>,
    hub: Hub<SqliteLog>,
    _threads: Vec<WorkerThread>,
}

impl SqliteBackend {
    pub(crate) fn new(log: SqliteLog, threads: Vec<WorkerThread>) -> Self {
        Self {
            reader: log.reader.clone(),
            writer: log.writer.clone(),
            shared: log.shared.clone(),
            hub: Hub::tailing(Arc::new(log)),
            _threads: threads,
        }
    }

    /// Gives the number of events that were removed.
    async fn drop_history(&self) -> Result<u64> {
        let head = self
            .reader
            .read(BucketRow::find)
            .await?
            .map_or(0, |bucket| bucket.revision);
        let step = move |session: &Session, deadline| {
            session.transact(deadline, |it| it.trim_through(head))
        };
        let events = self.writer.repeat(step).await?;
        self.writer.call(Session::scrub).await?;
        Ok(events)
    }

    /// Gives every free page back to the file system.
    async fn shrink(&self) -> Result<()> {
        let step = |session: &Session, deadline| session.shrink(deadline, 0);
        self.writer.repeat(step).await.map(drop)
    }
}

impl Backend for SqliteBackend {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(async move {
            let wanted = address(scope, key);
            let get = move |connection: &_, bucket: &_| entries::get(connection, bucket, &wanted);
            match self.reader.read(get).await? {
                Some(entry) if entry.is_expired_at(now()) => settle(&self.writer, scope, key).await,
                found => Ok(found),
            }
        })
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        let (scope, transaction) = (scope.clone(), transaction.into_owned());
        match transaction.writes() {
            true => Reply::later(self.writer.commit(scope, transaction)),
            false => Reply::later(reads::commit(
                &self.reader,
                &self.writer,
                scope,
                transaction,
            )),
        }
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let (reader, writer) = (self.reader.clone(), self.writer.clone());
        paged(scan.addresses(), move |addresses| {
            let (reader, writer, scan) = (reader.clone(), writer.clone(), scan.clone());
            async move {
                let reading = reader.read(move |connection, bucket| {
                    entries::page(connection, bucket, &scan, &addresses)
                });
                let (items, rest) = reading.await?;
                Ok(Page::new(settle_page(&writer, items).await?, rest))
            }
        })
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(self.hub.subscribe(filter, after))
    }

    fn oldest(&self) -> Reply<'_, Cursor> {
        Reply::later(self.hub.oldest())
    }

    fn id(&self) -> StoreId {
        self.shared.epoch()
    }

    fn disruptions(&self, _scope: &Scope) -> Vec<Disruption> {
        self.shared.disruptions()
    }

    fn may_forget_locks(&self) -> bool {
        self.shared.synchronous == Synchronous::Normal
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(async move {
            let reading = self.reader.read(|connection, name| {
                let pages = number(connection, "PRAGMA page_count")?;
                let bytes = pages * number(connection, "PRAGMA page_size")?;
                let format = schema::format(connection)?;
                Ok((BucketRow::find(connection, name)?, format, bytes))
            });
            let (bucket, format, bytes) = reading.await?;
            let mut info = Info::new("sqlite", now());
            info.server_version = Some(rusqlite::version().to_owned());
            info.format_version = Some(format as u32);
            info.history = bucket.map(|bucket| bucket.limits);
            let details = [
                ("path", self.shared.path.clone()),
                ("file_bytes", bytes.to_string()),
                ("synchronous", self.shared.synchronous.to_string()),
            ];
            info.details = details.map(|(name, fact)| (name.to_owned(), fact)).into();
            if self.shared.synchronous == Synchronous::Normal {
                let warning = "a power loss or a crash of the operating system can undo the \
                               latest writes; remove synchronous=normal from the URL to prevent that";
                info.warnings.push(warning.to_owned());
            }
            Ok(info)
        })
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async move {
            // In a busy store, something more has fallen due after every step.
            let started = now();
            let sweep = move |session: &Session, deadline| session.sweep(deadline, started);
            let trim = |session: &Session, deadline| session.transact(deadline, |it| it.trim());
            let mut reclaimed = Reclaimed::default();
            reclaimed.expired = self.writer.repeat(sweep).await?;
            reclaimed.events = self.writer.call(trim).await?;
            reclaimed.events += self.writer.repeat(Session::trim_surplus).await?;
            match maintenance {
                Maintenance::DropHistory => reclaimed.events += self.drop_history().await?,
                _ => self.shrink().await?,
            }
            Ok(reclaimed)
        })
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(async move {
            let destroying = self.writer.call(|session, deadline| {
                session.write(deadline, |connection| {
                    let bucket = BucketRow::find(connection, &session.shared.bucket)?;
                    bucket.map_or(Ok(()), |bucket| bucket.destroy(connection))
                })
            });
            destroying.await?;
            self.shrink().await
        })
    }
}

impl fmt::Debug for SqliteBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite")
            .field("path", &self.shared.path)
            .field("synchronous", &self.shared.synchronous)
            .finish_non_exhaustive()
    }
}
