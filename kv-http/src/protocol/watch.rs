//! A watch and its events.

use super::entry::Base64;
use super::parse_some;
use crate::wire::{self, GivenInteger};
use kv_core::backend::Change;
use kv_core::{Cursor, Entry, Error, Event, EventKind, Filter, OldValue, Result, ScopeSet};
use serde::{Deserialize, Serialize};

/// Each one costs the server memory for as long as the watch lasts.
const MOST_SCOPES: usize = 10_000;

/// Which events to watch, and from where.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct WatchRequest {
    /// Up to 10,000 single scopes.
    scopes: Vec<String>,
    /// Kinds of scope, each of which is watched whole.
    scope_kinds: Vec<String>,
    prefix: String,
    /// Whether only the key that is the prefix itself is watched.
    exact: bool,
    /// Kinds of event.
    kinds: Vec<String>,
    /// The cursor to resume after.
    from: Option<String>,
}

impl WatchRequest {
    /// A watch of `filter`, after the cursor or from now on.
    pub fn new(filter: &Filter, from: Option<&Cursor>) -> Self {
        let kinds = (EventKind::ALL.iter()).filter(|kind| filter.matches_kind(**kind));
        Self {
            scopes: filter.scopes().scopes().map(ToString::to_string).collect(),
            scope_kinds: filter.scopes().kinds().map(|it| it.to_string()).collect(),
            prefix: filter.key_prefix().to_owned(),
            exact: filter.exact_key().is_some(),
            kinds: kinds.map(ToString::to_string).collect(),
            from: from.map(ToString::to_string),
        }
    }

    /// The filter and the cursor.
    pub fn parse(self) -> Result<(Filter, Option<Cursor>)> {
        if self.scopes.len().max(self.scope_kinds.len()) > MOST_SCOPES {
            let message = format!("a watch takes at most {MOST_SCOPES} scopes: watch their kind");
            return Err(Error::invalid(message));
        }
        let scopes = self.scopes.iter().map(|text| wire::scope(text));
        let mut scopes: ScopeSet = scopes.collect::<Result<_>>()?;
        for kind in self.scope_kinds {
            scopes = scopes.with_kind(kind.parse()?);
        }
        let kinds = self.kinds.iter().map(|kind| kind.parse());
        let filter = Filter::new(scopes).kinds(kinds.collect::<Result<Vec<_>>>()?);
        let filter = match self.exact {
            true => filter.key(self.prefix),
            false => filter.prefix(self.prefix),
        };
        Ok((filter, parse_some(self.from)?))
    }
}

/// A place in the history.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Place {
    cursor: String,
}

impl From<&Cursor> for Place {
    fn from(cursor: &Cursor) -> Self {
        let cursor = cursor.to_string();
        Self { cursor }
    }
}

impl Place {
    /// The cursor.
    pub fn parse(self) -> Result<Cursor> {
        self.cursor.parse()
    }
}

/// An event, but for its cursor.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Happened {
    scope: String,
    key: String,
    /// Null if the key was deleted or has expired.
    value_base64: Option<Base64>,
    old_value: Old,
    revision: GivenInteger,
    time: String,
    /// The new deadline or, for an expired key, the one that passed.
    expires_at: Option<String>,
    ends_commit: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Old {
    Absent,
    Known(Base64),
    Unknown,
}

impl From<&Event> for Happened {
    fn from(event: &Event) -> Self {
        Self {
            scope: event.scope().to_string(),
            key: event.key().to_owned(),
            value_base64: event.value().map(|value| Base64::new(value)),
            old_value: match event.old_value() {
                OldValue::Absent => Old::Absent,
                OldValue::Known(value) => Old::Known(Base64::new(value)),
                OldValue::Unknown => Old::Unknown,
            },
            revision: event.revision().into(),
            time: event.time().to_string(),
            expires_at: event.expires_at().map(|it| it.to_string()),
            ends_commit: event.ends_commit(),
        }
    }
}

impl Happened {
    /// The event at `cursor`.
    pub fn parse(self, cursor: Cursor) -> Result<Event> {
        let (scope, revision) = (self.scope.parse()?, self.revision.revision()?);
        let (time, deadline) = (self.time.parse()?, parse_some(self.expires_at)?);
        let old = match self.old_value {
            Old::Absent => OldValue::Absent,
            Old::Known(value) => OldValue::Known(value.value()?),
            Old::Unknown => OldValue::Unknown,
        };
        let change = match self.value_base64 {
            Some(value) => {
                let entry = Entry::new(value.value()?, revision, time, deadline);
                Change::written(scope, self.key, entry, old)
            }
            None => Change::removed(scope, self.key, revision, time, old, deadline),
        };
        Ok(Event::new(change, cursor).with_ends_commit(self.ends_commit))
    }
}
