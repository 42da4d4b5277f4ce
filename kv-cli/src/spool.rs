//! Entries by address, in bounded memory. What does not fit goes to a temporary file that has no
//! name, so that nobody else can open it and no crash leaves it behind.

use crate::archive::Entry;
use kv_core::{Error, ErrorKind, Result, Scope, Timestamp};
use kv_sqlite::rusqlite::{self, Connection, OptionalExtension, Row, Statement};

/// A null value says that the key was removed. Nothing is ever committed or rolled back.
const SETUP: &str = "
    PRAGMA journal_mode = OFF;
    BEGIN;
    CREATE TABLE entries (scope TEXT, key TEXT, value BLOB, deadline INT, PRIMARY KEY (scope, key));
";

pub(crate) struct Spool(Connection);

impl Spool {
    pub(crate) fn new() -> Result<Self> {
        let connection = Connection::open("").map_err(unusable)?;
        connection.execute_batch(SETUP).map_err(unusable)?;
        Ok(Self(connection))
    }

    pub(crate) fn put(&self, entry: &Entry) -> Result<()> {
        self.insert("REPLACE INTO entries VALUES (?, ?, ?, ?)", entry)
    }

    /// Does nothing if the key has been put or removed before.
    pub(crate) fn put_if_unseen(&self, entry: &Entry) -> Result<()> {
        self.insert("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", entry)
    }

    pub(crate) fn remove(&self, scope: &Scope, key: &str) -> Result<()> {
        let sql = "REPLACE INTO entries VALUES (?, ?, NULL, NULL)";
        self.execute(sql, (scope.to_string(), key))
    }

    pub(crate) fn get(&self, scope: &Scope, key: &str) -> Result<Option<Entry>> {
        let sql = "SELECT * FROM entries WHERE scope = ? AND key = ? AND value NOT NULL";
        let mut statement = self.0.prepare_cached(sql).map_err(unusable)?;
        let found = statement.query_row((scope.to_string(), key), entry);
        found.optional().map_err(unusable)
    }

    pub(crate) fn contents(&self) -> Result<Contents<'_>> {
        let sql = "SELECT * FROM entries WHERE value NOT NULL ORDER BY scope, key";
        self.0.prepare(sql).map(Contents).map_err(unusable)
    }

    /// The size of the largest value.
    pub(crate) fn largest(&self) -> Result<usize> {
        let sql = "SELECT ifnull(max(length(value)), 0) FROM entries";
        let size = self.0.query_row(sql, [], |row| row.get::<_, u32>(0));
        size.map(|it| it as usize).map_err(unusable)
    }

    fn insert(&self, sql: &str, entry: &Entry) -> Result<()> {
        let deadline = entry.expires_at.map(|at| at.as_micros().cast_signed());
        let (scope, value) = (entry.scope.to_string(), entry.value.as_bytes());
        self.execute(sql, (scope, &entry.key, value, deadline))
    }

    fn execute(&self, sql: &str, parameters: impl rusqlite::Params) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql).map_err(unusable)?;
        statement.execute(parameters).map(drop).map_err(unusable)
    }
}

pub(crate) struct Contents<'a>(Statement<'a>);

impl Contents<'_> {
    /// In byte order of the scope, and then of the key.
    pub(crate) fn entries(&mut self) -> Result<impl Iterator<Item = Result<Entry>>> {
        let rows = self.0.query_map([], entry).map_err(unusable)?;
        Ok(rows.map(|row| row.map_err(unusable)))
    }
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let scope = row.get_ref(0)?.as_str()?.parse::<Scope>();
    let deadline = row.get::<_, Option<i64>>(3)?;
    Ok(Entry {
        line: None,
        scope: scope.map_err(|error| rusqlite::types::FromSqlError::Other(error.into()))?,
        key: row.get(1)?,
        value: row.get::<_, Vec<u8>>(2)?.into(),
        expires_at: deadline.map(|micros| Timestamp::from_micros(micros.cast_unsigned())),
    })
}

fn unusable(cause: rusqlite::Error) -> Error {
    let message = format!("cannot use a temporary file: {cause}; set TMPDIR to a folder with room");
    Error::new(ErrorKind::Full, message)
}
