//! Recognises a store's file, and lays out a blank one.

use crate::failure::Fallible;
use kv_core::{Error, ErrorKind};
use rusqlite::{Connection, Transaction, TransactionBehavior};

/// A version of the stored layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// It is read as it is, and the first write converts it.
    One = 1,
    Two = 2,
}

/// `kvst`, in the header field that SQLite keeps for telling applications' files apart.
const APPLICATION_ID: i64 = 0x6b76_7374;

/// Makes sure that the database is a store in WAL mode. Anything else is refused before a write.
///
/// It may fail as busy at any step, and can then be repeated.
pub(crate) fn install(connection: &Connection) -> Fallible<()> {
    let reading = Transaction::new_unchecked(connection, TransactionBehavior::Deferred)?;
    let blank = is_blank(&reading)?;
    reading.commit()?;
    if blank {
        // These take effect only before the first page is written, which the switch to WAL does.
        // Each write logs the whole page of its entry, so small pages halve its cost.
        connection.execute_batch("PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    if blank || !connection.is_readonly("main")? {
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
    }
    if blank {
        let writing = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
        if is_blank(&writing)? {
            writing.execute_batch(include_str!("format-1.sql"))?;
            writing.pragma_update(None, "application_id", APPLICATION_ID)?;
            convert(&writing)?;
        }
        writing.commit()?;
    }
    Ok(())
}

/// Turns format 1 into format 2, in the caller's write transaction. It rewrites no entry or event.
pub(crate) fn convert(connection: &Connection) -> Fallible<()> {
    connection.execute_batch(include_str!("format-2.sql"))?;
    Ok(connection.pragma_update(None, "user_version", Format::Two as i64)?)
}

pub(crate) fn is_blank(connection: &Connection) -> Fallible<bool> {
    let application = number(connection, "PRAGMA application_id")?;
    if application == APPLICATION_ID {
        return format(connection).map(|_| false);
    }
    if application == 0
        && number(connection, "PRAGMA user_version")? == 0
        && number(connection, "SELECT count(*) FROM sqlite_schema")? == 0
    {
        return Ok(true);
    }
    let message = "it is another program's database, and was left as it is; use another path";
    Err(Error::new(ErrorKind::Corrupt, message).into())
}

pub(crate) fn format(connection: &Connection) -> Fallible<Format> {
    let message = match number(connection, "PRAGMA user_version")? {
        1 => return Ok(Format::One),
        2 => return Ok(Format::Two),
        version => format!(
            "it has format {version}, and this release reads formats 1 and 2; it was left as it \
             is, so upgrade to a newer release"
        ),
    };
    Err(Error::new(ErrorKind::Unsupported, message).into())
}

/// Runs a query that gives one integer.
pub(crate) fn number(connection: &Connection, sql: &str) -> Fallible<i64> {
    let mut query = connection.prepare_cached(sql)?;
    Ok(query.query_row([], |row| row.get(0))?)
}
