//! The contract's operations, each handed to the reading or the writing thread.

use crate::bucket_row::BucketRow;
use crate::log::SqliteLog;
use crate::schema::{FORMAT_VERSION, number};
use crate::session::{Session, Shared};
use crate::transaction::now;
use crate::worker::{STEP_PAUSE, Worker, WorkerThread};
use crate::{Synchronous, entries};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use kv_core::backend::{
    Action, Backend, Condition, Hub, Outcome, Page, Reply, Scan, Subscription, TtlRule, Write,
    paged,
};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Result, Revision,
    Scope, StoreId,
};
use std::fmt;
use std::sync::Arc;

pub(crate) struct SqliteBackend {
    reader: Worker,
    writer: Worker,
    shared: Arc<Shared>,
    synchronous: Synchronous,
    hub: Hub<SqliteLog>,
    _threads: Vec<WorkerThread>,
}

impl SqliteBackend {
    pub(crate) fn new(
        log: SqliteLog,
        synchronous: Synchronous,
        threads: Vec<WorkerThread>,
    ) -> Self {
        Self {
            reader: log.reader.clone(),
            writer: log.writer.clone(),
            shared: log.shared.clone(),
            synchronous,
            hub: Hub::tailing(Arc::new(log)),
            _threads: threads,
        }
    }

    /// Gives every free page back to the file system, a few at a time.
    async fn shrink(&self) -> Result<()> {
        let step = |session: &Session, deadline| session.shrink(deadline, 0);
        while self.writer.call(step).await? {
            tokio::time::sleep(STEP_PAUSE).await;
        }
        Ok(())
    }
}

fn address(scope: &Scope, key: &str) -> Vec<u8> {
    [scope.encoded(), key.as_bytes()].concat()
}

/// What a key holds, once a read has found that its entry fell due after the last commit.
///
/// A renewal that was decided before the deadline may still be committing, and the clock may yet be
/// set back. So the entry is reported absent only once it has been removed under the write lock.
async fn settle(writer: &Worker, address: Vec<u8>) -> Result<Option<Entry>> {
    let mut probe = Write::new(Action::Touch, TtlRule::Keep);
    // No entry has revision zero.
    probe.condition = Condition::Revision(Revision::new(0));
    match writer.write(address, probe).await {
        Ok(Outcome::Rejected(current)) => Ok(current),
        Ok(_) => Err(Error::new(ErrorKind::Corrupt, "an entry has revision 0")),
        Err(error) => match error.kind() {
            ErrorKind::ReadOnly | ErrorKind::Full => Ok(None),
            ErrorKind::OutcomeUnknown => Err(Error::new(
                ErrorKind::Unavailable,
                format!("cannot remove an expired entry: {error}"),
            )),
            _ => Err(error),
        },
    }
}

async fn settle_page(writer: &Worker, items: Vec<Item>) -> Result<Vec<Item>> {
    let now = now();
    if !items.iter().any(|item| item.entry().is_expired_at(now)) {
        return Ok(items);
    }
    let settling = items.into_iter().map(|item| async move {
        if !item.entry().is_expired_at(now) {
            return Ok(Some(item));
        }
        let (scope, key, _) = item.into_parts();
        let entry = settle(writer, address(&scope, &key)).await?;
        Ok::<_, Error>(entry.map(|entry| Item::new(scope, key, entry)))
    });
    let settled = try_join_all(settling).await?;
    Ok(settled.into_iter().flatten().collect())
}

impl Backend for SqliteBackend {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(async move {
            let wanted = address(scope, key);
            let get = move |connection: &_, bucket: &_| entries::get(connection, bucket, &wanted);
            match self.reader.read(get).await? {
                Some(entry) if entry.is_expired_at(now()) => {
                    settle(&self.writer, address(scope, key)).await
                }
                found => Ok(found),
            }
        })
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        Reply::later(self.writer.write(address(scope, key), write.into_owned()))
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let (reader, writer, detail) = (self.reader.clone(), self.writer.clone(), scan.detail());
        paged(scan.addresses(), move |addresses| {
            let (reader, writer) = (reader.clone(), writer.clone());
            async move {
                let reading = reader.read(move |connection, bucket| {
                    entries::page(connection, bucket, &addresses, detail)
                });
                let (items, rest) = reading.await?;
                Ok(Page::new(settle_page(&writer, items).await?, rest))
            }
        })
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(self.hub.subscribe(filter, after))
    }

    fn id(&self) -> StoreId {
        self.shared.epoch()
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(async move {
            let reading = self.reader.read(|connection, name| {
                let pages = number(connection, "PRAGMA page_count")?;
                let bytes = pages * number(connection, "PRAGMA page_size")?;
                Ok((BucketRow::find(connection, name)?, bytes))
            });
            let (bucket, bytes) = reading.await?;
            let mut info = Info::new("sqlite", now());
            info.server_version = Some(rusqlite::version().to_owned());
            info.format_version = Some(FORMAT_VERSION);
            info.history = bucket.map(|bucket| bucket.limits);
            let details = [
                ("path", self.shared.path.clone()),
                ("file_bytes", bytes.to_string()),
                ("synchronous", self.synchronous.to_string()),
            ];
            info.details = details.map(|(name, fact)| (name.to_owned(), fact)).into();
            if self.synchronous == Synchronous::Normal {
                let warning = "a power loss or a crash of the operating system can undo the \
                               latest writes; add ?synchronous=full to the URL to prevent that";
                info.warnings.push(warning.to_owned());
            }
            Ok(info)
        })
    }

    fn maintain(&self, _maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async move {
            let mut reclaimed = Reclaimed::default();
            // In a busy store, something more has fallen due after every step.
            let started = now();
            let sweep = move |session: &Session, deadline| session.sweep(deadline, started);
            while let expired @ 1.. = self.writer.call(sweep).await? {
                reclaimed.expired += expired;
                tokio::time::sleep(STEP_PAUSE).await;
            }
            let trim = |session: &Session, deadline| session.transact(deadline, |it| it.trim());
            reclaimed.events = self.writer.call(trim).await?;
            self.shrink().await?;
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
            .field("synchronous", &self.synchronous)
            .finish_non_exhaustive()
    }
}
