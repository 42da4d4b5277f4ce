//! A listing.

use super::entry::Stored;
use crate::wire;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kv_core::backend::{Detail, Direction, Scan};
use kv_core::{Entry, Error, Item, KeyInfo, Listing, Result, ScopeKind, ScopeSet, Store, Value};
use serde::{Deserialize, Serialize};

/// The keys that have a prefix, in one `scope` or in every scope of one `scope_kind`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ScanRequest {
    #[cfg_attr(feature = "openapi", schema(examples("cluster")))]
    scope: Option<String>,
    scope_kind: Option<String>,
    prefix: String,
    /// In each scope, start after this key.
    after: Option<String>,
    limit: Option<usize>,
    reverse: bool,
    /// Without this, each value is left empty.
    values: bool,
}

impl From<&Scan> for ScanRequest {
    fn from(scan: &Scan) -> Self {
        Self {
            scope: scan.scope().map(ToString::to_string),
            scope_kind: scan.scope().is_none().then(|| scan.kind().to_string()),
            prefix: scan.prefix().to_owned(),
            after: scan.after().map(str::to_owned),
            limit: scan.limit(),
            reverse: scan.direction() == Direction::Reverse,
            values: scan.detail() == Detail::Values,
        }
    }
}

impl ScanRequest {
    /// The listing in `store`.
    pub fn on(&self, store: &Store) -> Result<BoxStream<'static, Result<Item>>> {
        let scopes: ScopeSet = match (&self.scope, &self.scope_kind) {
            (Some(scope), None) => wire::scope(scope)?.into(),
            (None, Some(kind)) => kind.parse::<ScopeKind>()?.into(),
            _ => return Err(Error::invalid(r#"give either "scope" or "scope_kind""#)),
        };
        if self.values {
            return Ok(self.page(store.list(scopes, &self.prefix)).boxed());
        }
        let keys = self.page(store.keys(scopes, &self.prefix));
        let without_value = |it: KeyInfo| {
            let entry = Entry::new(
                Value::default(),
                it.revision(),
                it.written_at(),
                it.expires_at(),
            );
            Item::new(it.scope().clone(), it.into_key(), entry)
        };
        Ok(keys.map_ok(without_value).boxed())
    }

    fn page<T: From<Item>>(&self, listing: Listing<T>) -> Listing<T> {
        let listing = self.after.iter().fold(listing, Listing::after);
        let listing = self.limit.into_iter().fold(listing, Listing::limit);
        match self.reverse {
            true => listing.reverse(),
            false => listing,
        }
    }
}

/// One key of a scan.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Scanned {
    scope: String,
    key: String,
    entry: Stored,
}

impl From<&Item> for Scanned {
    fn from(item: &Item) -> Self {
        Self {
            scope: item.scope().to_string(),
            key: item.key().to_owned(),
            entry: Stored::new(item.entry()),
        }
    }
}

impl Scanned {
    /// The item.
    pub fn parse(self) -> Result<Item> {
        Ok(Item::new(
            self.scope.parse()?,
            self.key,
            self.entry.parse()?,
        ))
    }
}
