//! From a path or a connection to a running backend.

use crate::backend::SqliteBackend;
use crate::bucket_row::BucketRow;
use crate::clock::Reading;
use crate::failure::{Failure, Fallible};
use crate::log::SqliteLog;
use crate::mounts::{self, Machines};
use crate::pace::Pace;
use crate::room::Reserve;
use crate::session::Session;
use crate::shared::Shared;
use crate::worker::{Role, Worker};
use crate::{Synchronous, companions, file, schema};
use kv_core::{Access, Bucket, Error, ErrorKind, HistoryLimits};
use rusqlite::Connection;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub(crate) enum Source {
    Path(PathBuf),
    Connection(Connection),
}

pub(crate) fn open(
    source: Source,
    shared: &Arc<Shared>,
    history: Option<HistoryLimits>,
    machines: Machines,
) -> Fallible<SqliteBackend> {
    let deadline = shared.deadline();
    let opening = Opening { shared, deadline };
    let (session, second) = opening.sessions(source, machines)?;
    opening.bucket(&session, history)?;
    // Only now, so that the bucket's note of this setting survives a power cut.
    opening.set_synchronous(&session.connection, shared.synchronous)?;

    let (writer, writer_thread) = Worker::start(session, Role::Writer)?;
    let second = second.map(|session| Worker::start(session, Role::Reader));
    let (reader, reader_thread) = second.transpose()?.unzip();
    let log = SqliteLog {
        reader: reader.unwrap_or_else(|| writer.clone()),
        writer,
        shared: shared.clone(),
        pace: Pace::new(),
    };
    let threads = reader_thread.into_iter().chain([writer_thread]);
    Ok(SqliteBackend::new(log, threads.collect()))
}

pub(crate) fn buckets(
    source: Source,
    shared: &Arc<Shared>,
    machines: Machines,
) -> Fallible<Vec<Bucket>> {
    let deadline = shared.deadline();
    let (session, _) = Opening { shared, deadline }.sessions(source, machines)?;
    session.read(deadline, |connection, _| BucketRow::names(connection))
}

struct Opening<'a> {
    shared: &'a Arc<Shared>,
    deadline: Instant,
}

impl Opening<'_> {
    /// A session to write with and, unless that must have the file to itself, one to read with.
    fn sessions(&self, source: Source, machines: Machines) -> Fallible<(Session, Option<Session>)> {
        match source {
            Source::Path(path) => {
                mounts::check(&path, machines)?;
                self.file(&path)
            }
            Source::Connection(connection) => {
                if let Some(path) = file::path_of(&connection) {
                    mounts::check(path, machines)?;
                    file::check_one_name(path)?;
                }
                Ok((self.first_session(file::keeping_locks(connection))?, None))
            }
        }
    }

    fn file(&self, path: &Path) -> Fallible<(Session, Option<Session>)> {
        if self.shared.access != Access::Create && !path.try_exists().unwrap_or(true) {
            return Err(self.not_found());
        }
        file::prepare(path, self.shared.access)?;
        companions::check_none_removed(path, self.shared, self.deadline)?;
        let mut reserve = None;
        let session = loop {
            match self.first_session(file::connect(path)?) {
                Err(Failure::Full) if reserve.is_none() => {
                    reserve.insert(Reserve::beside(path)).spend();
                }
                // With no room for a `-shm` file, SQLite can still serve one connection.
                Err(Failure::Full) => {
                    let connection = file::connect(path)?;
                    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
                    return Ok((self.first_session(connection)?, None));
                }
                session => break session?,
            }
        };
        if let Some(reserve) = reserve {
            session.room.take_over(reserve);
        }
        let reader = file::connect(path)?;
        self.configure(&reader)?;
        Ok((session, Some(Session::new(reader, self.shared.clone()))))
    }

    fn first_session(&self, connection: Connection) -> Fallible<Session> {
        self.configure(&connection)?;
        self.shared.patiently(self.deadline, || {
            if self.shared.access != Access::Create && schema::is_blank(&connection)? {
                return Err(self.not_found());
            }
            schema::install(&connection)?;
            // A file that has just been switched to WAL gets its companions at the next read.
            schema::format(&connection)
        })?;
        Ok(Session::new(connection, self.shared.clone()))
    }

    fn configure(&self, connection: &Connection) -> Fallible<()> {
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_prepared_statement_cache_capacity(48);
        self.execute(connection, include_str!("pragmas.sql"))?;
        self.set_synchronous(connection, Synchronous::Full)
    }

    fn set_synchronous(&self, connection: &Connection, level: Synchronous) -> Fallible<()> {
        // On macOS, only `fullfsync` makes a flush reach the disk.
        let is_full = level == Synchronous::Full;
        let pragmas = format!("PRAGMA synchronous = {level}; PRAGMA fullfsync = {is_full}");
        self.execute(connection, &pragmas)
    }

    fn execute(&self, connection: &Connection, sql: &str) -> Fallible<()> {
        (self.shared).patiently(self.deadline, || Ok(connection.execute_batch(sql)?))
    }

    /// Takes the write lock only if there is something to write.
    fn bucket(&self, session: &Session, limits: Option<HistoryLimits>) -> Fallible<()> {
        let write = |limits: Option<HistoryLimits>| {
            session.transact(self.deadline, |ledger| {
                limits.into_iter().for_each(|it| ledger.set_limits(it));
                Ok(())
            })
        };
        let Some(bucket) = session.read(self.deadline, BucketRow::find)? else {
            return match self.shared.access {
                Access::Create => write(limits),
                Access::Existing | Access::ReadOnly => Err(self.not_found()),
            };
        };
        self.shared.saw(&bucket);
        let is_noted = self.shared.synchronous == Synchronous::Full
            || (bucket.clock).is_current(Reading::take(), Synchronous::Normal);
        match limits.filter(|limits| *limits != bucket.limits) {
            _ if self.shared.access == Access::ReadOnly => Ok(()),
            Some(limits) => write(Some(limits)),
            None if is_noted || session.connection.is_readonly("main")? => Ok(()),
            None => match write(None) {
                // Reads must work. The first write that fits takes the note along.
                Err(Failure::Full) => Ok(()),
                noted => noted,
            },
        }
    }

    fn not_found(&self) -> Failure {
        let message = format!("there is no bucket \"{}\"", self.shared.bucket);
        Error::new(ErrorKind::NotFound, message).into()
    }
}
