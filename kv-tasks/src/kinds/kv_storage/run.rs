//! What each operation does to the store, and its output.

use super::{Action, Operation};
use crate::json::{Json, json};
use crate::view::View;
use futures::{Stream, TryStreamExt};
use kv_core::backend::parse_count;
use kv_core::{
    Conditional, Error, ErrorKind, Item, Result, Scope, ScopeSet, ScopedStore, Store, Value,
};
use kv_lock::{Admission, RateLimit};
use std::collections::BTreeMap;
use std::time::Duration;

/// About what a listed entry takes in memory, besides its key and value.
const BYTES_PER_ENTRY: usize = 128;

impl Operation {
    pub(crate) async fn run(&self, store: &Store, view: &View) -> Result<Json> {
        match self {
            Self::InScope(scope, action) => action.run(&store.scope(scope.clone()), view).await,
            Self::ListEverything => list_everything(store, view).await,
        }
    }
}

impl Action {
    async fn run(&self, scoped: &ScopedStore, view: &View) -> Result<Json> {
        let val_output = |key, value: &Value| -> Result<Json> {
            Ok(Json::object([("val", wrapped(key, value, view)?)]))
        };
        Ok(match self {
            Self::Set {
                key,
                val,
                if_absent,
                ttl,
            } => {
                let value = Value::from(val.to_string());
                let put = match (scoped.put(key, value.clone()), ttl) {
                    (put, Some(ttl)) => put.ttl(*ttl),
                    (put, None) => put,
                };
                if !if_absent {
                    put.await?;
                    return val_output(key, &value);
                }
                match put.if_absent().await? {
                    Conditional::Applied(_) => val_output(key, &value)?.with("created", true),
                    Conditional::Rejected(None) => json!({"created": false}),
                    Conditional::Rejected(Some(entry)) => {
                        val_output(key, entry.value())?.with("created", false)
                    }
                }
            }
            Self::Get { key } => match scoped.get(key).await? {
                Some(entry) => val_output(key, entry.value())?,
                None => json!({}),
            },
            Self::Increment { key, by, ttl } => {
                let count = increment(scoped, key, *by, *ttl).await;
                let count = count.map_err(|error| error.context(format_args!("key {key:?}")))?;
                val_output(key, &count.to_string().into())?
            }
            Self::Delete { key } => json!({"deleted": scoped.delete(key).await?}),
            Self::RateLimit { key, limit, window } => {
                match RateLimit::new(scoped, *limit, *window)?.admit(key).await? {
                    Admission::Allowed { remaining } => {
                        json!({"allowed": true, "remaining": remaining, "retryAfter": 0})
                    }
                    Admission::Refused { retry_after } => {
                        let seconds = retry_after.as_nanos().div_ceil(1_000_000_000);
                        json!({"allowed": false, "remaining": 0, "retryAfter": seconds})
                    }
                }
            }
            Self::ListKeys => {
                let listed = collect(scoped.keys(""), view, |info| info.key().len()).await?;
                let keys = Json::from_iter(listed.iter().map(|info| info.key()));
                view.describe(scoped.scope()).with("keys", keys)
            }
            Self::ListEntries => {
                let items = collect(scoped.list(""), view, item_bytes).await?;
                entries_output(scoped.scope(), &items, view)?
            }
        })
    }
}

/// The original node gives every value as a list of one.
fn wrapped(key: &str, value: &Value, view: &View) -> Result<Json> {
    Ok(Json::from_iter([view.value(key, value)?]))
}

fn item_bytes(item: &Item) -> usize {
    item.key().len() + item.value().as_bytes().len()
}

async fn collect<T>(
    mut listing: impl Stream<Item = Result<T>> + Unpin,
    view: &View,
    bytes: impl Fn(&T) -> usize,
) -> Result<Vec<T>> {
    let (mut items, mut total) = (Vec::new(), 0);
    while let Some(item) = listing.try_next().await? {
        total += BYTES_PER_ENTRY + bytes(&item);
        view.check_listing(total)?;
        items.push(item);
    }
    Ok(items)
}

fn entries_output(scope: &Scope, items: &[Item], view: &View) -> Result<Json> {
    let mut entries = Vec::new();
    for item in items {
        entries.push((item.key(), wrapped(item.key(), item.value(), view)?));
    }
    Ok(view.describe(scope).with("entries", Json::object(entries)))
}

async fn list_everything(store: &Store, view: &View) -> Result<Json> {
    let mut scopes = BTreeMap::<Scope, Vec<Item>>::new();
    for item in collect(store.list(ScopeSet::all(), ""), view, item_bytes).await? {
        scopes.entry(item.scope().clone()).or_default().push(item);
    }
    let mut outputs = Vec::new();
    for (scope, items) in scopes {
        let mut output = entries_output(&scope, &items, view)?;
        // The original node shows the deadline of a scope's oldest entry.
        let oldest = items.iter().map(Item::entry).min_by_key(|it| it.revision());
        if let (View::Nodes(_), Some(deadline)) = (view, oldest.and_then(|it| it.expires_at())) {
            output = output.with("expiresAt", json!(deadline.as_millis()));
        }
        let (kind, specifier) = view.names(&scope);
        outputs.push((format!("{kind}-{specifier}"), output));
    }
    Ok(Json::object(outputs))
}

/// The store counts only bare digits. A count that `setValue` stored as a JSON string is replaced
/// by compare-and-swap.
async fn increment(scoped: &ScopedStore, key: &str, by: i64, ttl: Option<Duration>) -> Result<i64> {
    loop {
        let counted = match (scoped.increment(key).by(by), ttl) {
            (increment, Some(ttl)) => increment.ttl(ttl).await,
            (increment, None) => increment.no_ttl().await,
        };
        let refusal = match counted {
            Err(error) if error.kind() == ErrorKind::NotAnInteger => error,
            counted => return counted,
        };
        let Some(entry) = scoped.get(key).await? else {
            continue;
        };
        let quoted = entry.value().json::<String>();
        let digits = quoted
            .as_ref()
            .map_or(entry.value().as_bytes(), |text| text.as_bytes());
        let next = parse_count(digits).ok_or(refusal)?.checked_add(by);
        let overflow = || Error::new(ErrorKind::Overflow, "the count would not fit in 64 bits");
        let next = next.ok_or_else(overflow)?;
        let put = match (scoped.put(key, next.to_string()), ttl) {
            (put, Some(ttl)) => put.ttl(ttl),
            (put, None) => put,
        };
        if put.if_revision(entry.revision()).await?.is_applied() {
            return Ok(next);
        }
    }
}
