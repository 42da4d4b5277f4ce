//! What a checkpoint is stored as: `k2`, its writer's id, the cursor and the filter as JSON, with
//! spaces between. Without a filter it is `k1`.

use kv_core::{
    Cursor, Entry, Error, ErrorKind, EventKind, Filter, Result, Revision, Scope, ScopeKind,
    ScopeSet, Store, StoreId, Timestamp,
};
use serde::{Deserialize, Serialize};

/// Every commit writes the filter again, so a larger one is left out.
const MAX_FILTER_BYTES: usize = 4096;

/// The writer of every record that no subscriber saved. No random id is the same.
pub(super) const BY_HAND: StoreId = StoreId::new(0);

pub(crate) struct Record {
    pub(super) writer: StoreId,
    pub(crate) cursor: Cursor,
    pub(super) filter: Option<Filter>,
    pub(crate) revision: Revision,
    pub(super) saved_at: Timestamp,
}

impl Record {
    pub(super) fn encode(
        writer: StoreId,
        cursor: &Cursor,
        filter: Option<&StoredFilter>,
    ) -> String {
        match filter {
            Some(StoredFilter(filter)) => format!("k2 {writer} {cursor} {filter}"),
            None => format!("k1 {writer} {cursor}"),
        }
    }

    pub(super) fn decode(entry: &Entry) -> Result<Self> {
        let damaged = || Error::new(ErrorKind::Corrupt, "the stored record is damaged");
        let newer = || {
            let message = "it was written by a newer version of kv-events; upgrade to use it";
            Error::new(ErrorKind::Unsupported, message)
        };
        let text = entry.value().to_str().map_err(|_| damaged())?;
        let (tag, rest) = text.split_once(' ').ok_or_else(damaged)?;
        let version = tag.strip_prefix('k').and_then(|it| it.parse::<u32>().ok());
        let fields = match version {
            Some(1) => 2,
            Some(2) => 3,
            Some(3..) => return Err(newer()),
            _ => return Err(damaged()),
        };
        let mut rest = rest.splitn(fields, ' ');
        let mut field = || rest.next().unwrap_or_default();
        Ok(Self {
            writer: field().parse().map_err(|_| damaged())?,
            cursor: field().parse().map_err(|_| damaged())?,
            // A later version may select by something that this one does not know.
            filter: match version {
                Some(2) => Some(Selection::parse(field()).ok_or_else(newer)?),
                _ => None,
            },
            revision: entry.revision(),
            saved_at: entry.written_at(),
        })
    }
}

/// A filter as a record holds it.
#[derive(Debug)]
pub(crate) struct StoredFilter(String);

impl StoredFilter {
    /// It gives `None` for a filter that would take up much of a value.
    pub(crate) fn new(store: &Store, filter: &Filter) -> Option<Self> {
        let json = serde_json::to_string(&Selection::of(store, filter)).ok()?;
        let room = MAX_FILTER_BYTES.min(store.options().get_max_value_bytes() / 2);
        (json.len() <= room).then_some(Self(json))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    scopes: Vec<Scope>,
    scope_kinds: Vec<String>,
    keys: Keys,
    kinds: Vec<EventKind>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Keys {
    Prefix(String),
    Exact(String),
}

impl Selection {
    fn of(store: &Store, filter: &Filter) -> Self {
        // Whoever reads the record may be another instance.
        let named = |scope: &Scope| store.scope(scope.clone()).scope().clone();
        let kinds = EventKind::ALL.into_iter();
        Self {
            scopes: filter.scopes().scopes().map(named).collect(),
            scope_kinds: filter.scopes().kinds().map(|it| it.to_string()).collect(),
            keys: match filter.exact_key() {
                Some(key) => Keys::Exact(key.to_owned()),
                None => Keys::Prefix(filter.key_prefix().to_owned()),
            },
            kinds: kinds.filter(|kind| filter.matches_kind(*kind)).collect(),
        }
    }

    fn parse(json: &str) -> Option<Filter> {
        let stored: Self = serde_json::from_str(json).ok()?;
        let mut scopes = ScopeSet::from_iter(stored.scopes);
        for kind in stored.scope_kinds {
            scopes = scopes.with_kind(kind.parse::<ScopeKind>().ok()?);
        }
        let filter = Filter::new(scopes).kinds(stored.kinds);
        Some(match stored.keys {
            Keys::Prefix(prefix) => filter.prefix(prefix),
            Keys::Exact(key) => filter.key(key),
        })
    }
}
