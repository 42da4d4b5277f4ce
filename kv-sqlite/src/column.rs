//! SQLite's integers are signed, and the contract's are not.

use kv_core::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Result, Row, ToSql};
use std::time::Duration;

/// A count, revision or time. Past `i64::MAX` it is stored as that.
pub(crate) struct Unsigned(pub(crate) u64);

impl ToSql for Unsigned {
    fn to_sql(&self, parameter: Assign<'_>) -> Result<()> {
        i64::try_from(self.0).unwrap_or(i64::MAX).to_sql(parameter)
    }
}

impl FromSql for Unsigned {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let signed = value.as_i64()?;
        let number = u64::try_from(signed).map_err(|_| FromSqlError::OutOfRange(signed));
        number.map(Self)
    }
}

impl From<Timestamp> for Unsigned {
    fn from(time: Timestamp) -> Self {
        Self(time.as_micros())
    }
}

impl From<Duration> for Unsigned {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Unsigned> for Timestamp {
    fn from(micros: Unsigned) -> Self {
        Self::from_micros(micros.0)
    }
}

pub(crate) fn unsigned(row: &Row<'_>, index: usize) -> Result<u64> {
    row.get(index).map(|Unsigned(number)| number)
}

pub(crate) fn time(row: &Row<'_>, index: usize) -> Result<Timestamp> {
    unsigned(row, index).map(Timestamp::from_micros)
}

pub(crate) fn duration(row: &Row<'_>, index: usize) -> Result<Duration> {
    unsigned(row, index).map(Duration::from_micros)
}
