//! Makes the keys under a prefix equal to a list.

use super::prelude::*;
use crate::limits::{LISTING_BYTES, RECONCILE_ENTRIES};
use kv_core::{Error, ErrorKind, ReconcileError};
use serde::de::{self, Deserializer, MapAccess, SeqAccess};
use std::collections::BTreeMap;
use std::fmt;

pub(super) fn add(routes: Routes) -> Routes {
    routes.add(Right::Write, routes!(reconcile))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Reconcile {
    /// What each key starts with. To prune, it must end in `.` or `/`.
    prefix: String,
    #[serde(deserialize_with = "entries")]
    #[schema(value_type = WantedEntries)]
    entries: Vec<Wanted>,
    /// Delete the keys under the prefix that are not listed.
    #[serde(default)]
    prune: bool,
    /// Let an empty list prune every key.
    #[serde(default)]
    allow_empty: bool,
    /// Report what would change, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Change nothing unless all the changes fit one transaction.
    #[serde(default)]
    atomic: bool,
}

/// Up to 100,000 entries, whose keys leave out the prefix: a list, or an object of text values.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it documents what `entries` reads")]
enum WantedEntries {
    List(Vec<Wanted>),
    Object(BTreeMap<String, String>),
}

/// It has `value` or `value_base64`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Wanted {
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
}

/// What was done or, in a dry run, would be.
#[derive(Serialize, ToSchema)]
struct Reconciled {
    put: Vec<String>,
    deleted: Vec<String>,
    unchanged: usize,
    atomic: bool,
}

/// Make the keys under a prefix equal to a list
///
/// After a failure, send it again.
#[utoipa::path(post, path = "/v1/{bucket}/reconcile", params(InScope), request_body = Reconcile,
    responses((status = 200, description = "The keys are as listed", body = Reconciled)),
)]
async fn reconcile(
    call: Call,
    Query(at): Query<InScope>,
    Json(request): Json<Reconcile>,
) -> Answer<Json<Reconciled>> {
    let scope = at.scope()?;
    let entries = request.entries.into_iter().map(|it| {
        let value = wire::given_value(it.value, it.value_base64.as_deref());
        let value = value.map_err(|error| error.context(kv_core::quote(&it.key)))?;
        Ok((it.key, value))
    });
    let entries = entries.collect::<kv_core::Result<Vec<_>>>()?;
    call.reserve(LISTING_BYTES).await?;
    let store = call
        .store_to_commit(!request.dry_run, !entries.is_empty())
        .await?;
    let reconcile = (store.scope(scope).reconcile(&request.prefix, entries))
        .prune(request.prune)
        .allow_empty(request.allow_empty)
        .atomic(request.atomic)
        .dry_run(request.dry_run);
    let done = reconcile.await.map_err(as_a_whole)?;
    Ok(Json(Reconciled {
        put: done.put,
        deleted: done.deleted,
        unchanged: done.unchanged,
        atomic: done.atomic,
    }))
}

/// A 503 promises that nothing was applied.
fn as_a_whole(failure: ReconcileError) -> Error {
    let has_begun = !failure.done.put.is_empty() || !failure.done.deleted.is_empty();
    match failure.error.kind() {
        ErrorKind::Unavailable if has_begun => {
            Error::new(ErrorKind::OutcomeUnknown, failure.to_string())
        }
        _ => failure.into(),
    }
}

/// A map would drop a key that is given twice, which must be an error.
fn entries<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<Wanted>, D::Error> {
    source.deserialize_any(Entries)
}

struct Entries;

impl<'de> de::Visitor<'de> for Entries {
    type Value = Vec<Wanted>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of {key, value}, or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Wanted>, A::Error> {
        bounded(std::iter::from_fn(|| list.next_element().transpose()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Vec<Wanted>, A::Error> {
        let wanted = |(key, value)| Wanted {
            key,
            value: Some(value),
            value_base64: None,
        };
        bounded(std::iter::from_fn(|| {
            object.next_entry().map(|it| it.map(wanted)).transpose()
        }))
    }
}

fn bounded<E: de::Error>(
    entries: impl Iterator<Item = Result<Wanted, E>>,
) -> Result<Vec<Wanted>, E> {
    let entries: Vec<_> = entries
        .take(RECONCILE_ENTRIES + 1)
        .collect::<Result<_, _>>()?;
    match entries.len() > RECONCILE_ENTRIES {
        true => Err(E::custom(format!(
            "the limit is {RECONCILE_ENTRIES} entries"
        ))),
        false => Ok(entries),
    }
}
