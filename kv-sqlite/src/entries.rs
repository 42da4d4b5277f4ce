//! The `entries` table.

use crate::column::{Unsigned, time, unsigned};
use crate::failure::{Failure, Fallible};
use kv_core::backend::{Detail, Direction, Edit, Scan};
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

pub(crate) fn address(scope: &Scope, key: &str) -> Vec<u8> {
    [scope.encoded(), key.as_bytes()].concat()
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

/// Reads a scan's first entries in a range, as [`get`] would, and gives the rest of the range.
pub(crate) fn page(
    connection: &Connection,
    bucket: &Bucket,
    scan: &Scan,
    addresses: &Addresses,
) -> Fallible<(Vec<Item>, Option<Addresses>)> {
    let order = match scan.direction() {
        Direction::Forward => "ASC",
        Direction::Reverse => "DESC",
    };
    let mut query = connection.prepare_cached(&format!(
        "SELECT revision, written_at, expires_at, CASE WHEN ?1 THEN value ELSE x'' END,
                iif(expires_at NOTNULL, (SELECT revision_time FROM buckets WHERE name = ?2), NULL),
                address
         FROM entries
         WHERE bucket = (SELECT number FROM buckets WHERE name = ?2)
           AND address >= ?3 AND address < ?4
         ORDER BY address {order}"
    ))?;
    let wants_values = scan.detail() == Detail::Values;
    let most = (scan.limit()).map_or(PAGE_ENTRIES, |limit| limit.clamp(1, PAGE_ENTRIES));
    let (mut items, mut passed, mut bytes) = (Vec::new(), 0, 0);
    let mut rest = addresses.clone();
    'seek: loop {
        let (start, end) = (&rest.start, &rest.end);
        let mut rows = query.query((wants_values, bucket.as_str(), start, end))?;
        while let Some(row) = rows.next()? {
            let address = row.get_ref(5)?.as_blob()?;
            let (scope, key) = split_address(address)?;
            let is_wanted = scan.matches_key(key);
            if is_wanted {
                items.extend(entry_unless_gone(row)?.map(|it| Item::new(scope, key, it)));
            }
            passed += 1;
            bytes += row.get_ref(3)?.as_blob()?.len();
            let is_last = items.len() == most || passed == PAGE_ENTRIES || bytes >= PAGE_BYTES;
            if is_last || !is_wanted {
                rest = beyond(scan, address, rest)?;
                match is_last {
                    true => return Ok((items, Some(rest))),
                    false => continue 'seek,
                }
            }
        }
        return Ok((items, None));
    }
}

/// What is left of a range after an address, less the unwanted keys of its scope that come next.
fn beyond(scan: &Scan, address: &[u8], rest: Addresses) -> Fallible<Addresses> {
    let (scope, _) = split_address(address)?;
    let wanted = scan.addresses_in(&scope);
    let (next, scope) = ([address, &[0]].concat(), scope.encoded());
    Ok(match scan.direction() {
        Direction::Forward if next < wanted.end => next.max(wanted.start)..rest.end,
        Direction::Forward => [scope, &[0xFF]].concat()..rest.end,
        Direction::Reverse if *address > *wanted.start => {
            rest.start..wanted.end.min(address.into())
        }
        Direction::Reverse => rest.start..scope.to_vec(),
    })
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

/// The row that holds an entry.
#[derive(Clone, Copy)]
pub(crate) struct RowId(i64);

/// Reads a row that has its `id` after the columns of an [`entry`].
fn stored(row: &Row<'_>) -> Fallible<(RowId, Entry)> {
    Ok((RowId(row.get(4)?), entry(row)?))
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

    pub(crate) fn find(&mut self, address: &[u8]) -> Fallible<Option<(RowId, Entry)>> {
        let mut rows = self.select.query((self.bucket, address))?;
        rows.next()?.map(stored).transpose()
    }

    /// The longest overdue entries with their addresses: up to `count`, and about a page in size.
    pub(crate) fn overdue(
        &self,
        now: Timestamp,
        count: usize,
    ) -> Fallible<Vec<(Vec<u8>, RowId, Entry)>> {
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
            let (id, entry) = stored(row)?;
            bytes += entry.value().len();
            overdue.push((row.get(5)?, id, entry));
        }
        Ok(overdue)
    }

    /// Makes an edit at an address, whose old entry is in `row`.
    pub(crate) fn edit(
        &mut self,
        address: &[u8],
        row: Option<RowId>,
        edit: &Edit<'_>,
    ) -> Fallible<()> {
        let prepare = |sql| self.connection.prepare_cached(sql);
        let id = row.map(|RowId(id)| id);
        let Some(new) = &edit.new else {
            prepare("DELETE FROM entries WHERE id = ?")?.execute([id])?;
            return Ok(());
        };
        let (revision, time) = (Unsigned(edit.revision.get()), Unsigned::from(edit.time));
        let (value, deadline) = (new.value().as_bytes(), new.expires_at().map(Unsigned::from));
        match edit.old {
            // Naming `expires_at` would rewrite its index.
            Some(old) if old.expires_at() == new.expires_at() => {
                self.overwrite.execute((revision, time, value, id))
            }
            Some(_) => prepare(
                "UPDATE entries SET revision = ?, written_at = ?, expires_at = ?, value = ?
                 WHERE id = ?",
            )?
            .execute((revision, time, deadline, value, id)),
            None => prepare("INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?, ?)")?.execute((
                self.bucket,
                address,
                revision,
                time,
                deadline,
                value,
            )),
        }?;
        Ok(())
    }
}
