//! The `entries` table.

use crate::column::{Unsigned, time, unsigned};
use crate::failure::{Failure, Fallible};
use kv_core::backend::Detail;
use kv_core::{Bucket, Entry, Item, Revision, Scope, Timestamp};
use rusqlite::{CachedStatement, Connection, Row};
use std::ops::Range;

const PAGE_ENTRIES: usize = 512;
const PAGE_BYTES: usize = 1 << 20;

type Addresses = Range<Vec<u8>>;

/// Reads an entry from a row that starts with `revision, written_at, expires_at, value`.
fn entry(row: &Row<'_>) -> Fallible<Entry> {
    Ok(Entry::new(
        row.get_ref(3)?.as_blob()?.into(),
        Revision::new(unsigned(row, 0)?),
        time(row, 1)?,
        row.get::<_, Option<Unsigned>>(2)?.map(Timestamp::from),
    ))
}

pub(crate) fn split_address(address: &[u8]) -> Fallible<(Scope, &str)> {
    Scope::split_address(address).ok_or_else(|| Failure::damaged("an address is malformed"))
}

/// Reads a row whose fifth column is the time of the bucket's last event, if the entry has a deadline.
///
/// An entry that was overdue by then is gone for good: every later transaction treats it so, even
/// if the clock is set back. One that fell due since may yet be renewed by a commit in flight.
fn entry_unless_gone(row: &Row<'_>) -> Fallible<Option<Entry>> {
    let (entry, last_event) = (entry(row)?, row.get::<_, Option<Unsigned>>(4)?);
    let is_gone = last_event.is_some_and(|time| entry.is_expired_at(time.into()));
    Ok((!is_gone).then_some(entry))
}

/// Reads an entry, which may have fallen due since the bucket's last event.
pub(crate) fn get(
    connection: &Connection,
    bucket: &Bucket,
    address: &[u8],
) -> Fallible<Option<Entry>> {
    let mut query = connection.prepare_cached(
        "SELECT revision, written_at, expires_at, value,
                iif(expires_at NOTNULL, (SELECT revision_time FROM buckets WHERE name = ?1), NULL)
         FROM entries
         WHERE bucket = (SELECT number FROM buckets WHERE name = ?1) AND address = ?2",
    )?;
    let mut rows = query.query((bucket.as_str(), address))?;
    rows.next()?.map_or(Ok(None), entry_unless_gone)
}

/// Reads the first entries in a range, as [`get`] would, and gives the rest of the range.
pub(crate) fn page(
    connection: &Connection,
    bucket: &Bucket,
    addresses: &Addresses,
    detail: Detail,
) -> Fallible<(Vec<Item>, Option<Addresses>)> {
    let mut query = connection.prepare_cached(
        "SELECT revision, written_at, expires_at, CASE WHEN ?1 THEN value ELSE x'' END,
                iif(expires_at NOTNULL, (SELECT revision_time FROM buckets WHERE name = ?2), NULL),
                address
         FROM entries
         WHERE bucket = (SELECT number FROM buckets WHERE name = ?2)
           AND address >= ?3 AND address < ?4
         ORDER BY address",
    )?;
    let Range { start, end } = addresses;
    let mut rows = query.query((detail == Detail::Values, bucket.as_str(), start, end))?;
    let (mut items, mut passed, mut bytes) = (Vec::new(), 0, 0);
    while let Some(row) = rows.next()? {
        let address = row.get_ref(5)?.as_blob()?;
        if passed == PAGE_ENTRIES || bytes >= PAGE_BYTES {
            return Ok((items, Some(address.to_vec()..end.clone())));
        }
        let (scope, key) = split_address(address)?;
        items.extend(entry_unless_gone(row)?.map(|entry| Item::new(scope, key, entry)));
        passed += 1;
        bytes += row.get_ref(3)?.as_blob()?.len();
    }
    Ok((items, None))
}

pub(crate) fn any_overdue(
    connection: &Connection,
    bucket: &Bucket,
    now: Timestamp,
) -> Fallible<bool> {
    let mut query = connection.prepare_cached(
        "SELECT 1 FROM entries
         WHERE bucket = (SELECT number FROM buckets WHERE name = ?) AND expires_at <= ?",
    )?;
    Ok(query.exists((bucket.as_str(), Unsigned::from(now)))?)
}

/// An entry, and the row that holds it.
pub(crate) struct Stored {
    id: i64,
    pub(crate) entry: Entry,
}

impl Stored {
    /// Reads a row that has its `id` after the columns of an [`entry`].
    fn read(row: &Row<'_>) -> Fallible<Self> {
        Ok(Self {
            id: row.get(4)?,
            entry: entry(row)?,
        })
    }
}

/// One bucket's entries, within a write transaction.
pub(crate) struct Entries<'c> {
    connection: &'c Connection,
    bucket: i64,
    // The two statements of an overwrite are looked up once for the whole transaction.
    select: CachedStatement<'c>,
    overwrite: CachedStatement<'c>,
}

impl<'c> Entries<'c> {
    pub(crate) fn new(connection: &'c Connection, bucket: i64) -> Fallible<Self> {
        Ok(Self {
            connection,
            bucket,
            select: connection.prepare_cached(
                "SELECT revision, written_at, expires_at, value, id FROM entries
                 WHERE bucket = ? AND address = ?",
            )?,
            overwrite: connection.prepare_cached(
                "UPDATE entries SET revision = ?, written_at = ?, value = ? WHERE id = ?",
            )?,
        })
    }

    pub(crate) fn find(&mut self, address: &[u8]) -> Fallible<Option<Stored>> {
        let mut rows = self.select.query((self.bucket, address))?;
        rows.next()?.map(Stored::read).transpose()
    }

    /// The longest overdue entries with their addresses: up to `count`, and about a page in size.
    pub(crate) fn overdue(&self, now: Timestamp, count: usize) -> Fallible<Vec<(Vec<u8>, Stored)>> {
        let mut query = self.connection.prepare_cached(
            "SELECT revision, written_at, expires_at, value, id, address FROM entries
             WHERE bucket = ? AND expires_at <= ? ORDER BY expires_at",
        )?;
        let mut rows = query.query((self.bucket, Unsigned::from(now)))?;
        let (mut overdue, mut bytes) = (Vec::new(), 0);
        while overdue.len() < count
            && bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let stored = Stored::read(row)?;
            bytes += stored.entry.value().len();
            overdue.push((row.get(5)?, stored));
        }
        Ok(overdue)
    }

    /// Writes an entry, in place of `old` if the address has one.
    pub(crate) fn store(
        &mut self,
        address: &[u8],
        old: Option<&Stored>,
        new: NewEntry<'_>,
    ) -> Fallible<()> {
        let (revision, time) = (Unsigned(new.revision), Unsigned::from(new.written_at));
        let deadline = new.expires_at.map(Unsigned::from);
        match old {
            // Naming `expires_at` would rewrite its index.
            Some(old) if old.entry.expires_at() == new.expires_at => {
                self.overwrite.execute((revision, time, new.value, old.id))
            }
            Some(old) => (self.connection)
                .prepare_cached(
                    "UPDATE entries SET revision = ?, written_at = ?, expires_at = ?, value = ?
                     WHERE id = ?",
                )?
                .execute((revision, time, deadline, new.value, old.id)),
            None => (self.connection)
                .prepare_cached("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)")?
                .execute((self.bucket, address, revision, time, deadline, new.value)),
        }?;
        Ok(())
    }

    pub(crate) fn remove(&self, stored: &Stored) -> Fallible<()> {
        let delete = "DELETE FROM entries WHERE id = ?";
        let mut delete = self.connection.prepare_cached(delete)?;
        delete.execute([stored.id])?;
        Ok(())
    }
}

/// An entry to store, with its value borrowed.
pub(crate) struct NewEntry<'a> {
    pub(crate) value: &'a [u8],
    pub(crate) revision: u64,
    pub(crate) written_at: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
}
