//! One key's raw value.

use super::prelude::*;
use crate::extract::Raw;
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{AppendHeaders, IntoResponse};
use bytes::Bytes;
use kv_core::backend::{Action, Condition, Outcome, Transaction, TtlRule, Write};
use kv_core::limits::check_key;
use kv_core::{Conditional, Entry, ErrorKind, Revision, Ttl, parse_duration, quote};
use wire::Numbers;

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(get_key)))
        .add(Right::Write, routes!(put_key))
        .add(Right::Write, routes!(delete_key))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "the gate reads the path")]
struct KeyPath {
    /// It may hold `/`. One that a URL cannot carry, such as `..`, goes through `txn`.
    #[param(min_length = 1, max_length = 512, example = "greeting")]
    key: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct Conditions {
    /// Only if the key is at this revision.
    #[param(rename = "If-Match", value_type = Option<String>, nullable = false)]
    if_match: Option<Tag>,
    /// With `*`, only if the key is absent. A `GET` also takes a revision.
    #[param(rename = "If-None-Match", value_type = Option<String>, nullable = false)]
    if_none_match: Option<Tag>,
}

#[derive(Clone, Copy)]
enum Tag {
    Any,
    Revision(Revision),
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Expiry {
    /// Expire the key after this long, such as `30s`. Without it, any deadline is cleared.
    #[param(example = "1h")]
    ttl: Option<String>,
}

/// Read a key
#[utoipa::path(get, path = "/v1/{bucket}/keys/{key}", params(KeyPath, InScope, Conditions), responses(
    (status = 200, description = "The value", content_type = "application/octet-stream", headers(
        ("ETag" = String, description = "The revision"),
        ("Kv-Expires-At" = String, description = "The deadline, if there is one"),
    )),
    (status = 304, description = "The key is still as `If-None-Match` says"),
))]
async fn get_key(call: Call, Query(at): Query<InScope>, headers: HeaderMap) -> Answer {
    let (key, scope, conditions) = (call.tail(), at.scope()?, Conditions::of(&headers)?);
    let scoped = call.store_to_read().await?.scope(scope);
    let Some(entry) = scoped.get(key).await? else {
        let message = format!("{} was not found in {}", quote(key), scoped.scope());
        return Err(Refusal::not_found(message));
    };
    if conditions.if_match.is_some_and(|it| !it.matches(&entry)) {
        return Err(failed(key, Some(&entry)));
    }
    let etag = [(ETAG, etag(entry.revision()))];
    if conditions
        .if_none_match
        .is_some_and(|it| it.matches(&entry))
    {
        return Ok((StatusCode::NOT_MODIFIED, etag).into_response());
    }
    let deadline = entry
        .expires_at()
        .map(|it| ("kv-expires-at", it.to_string()));
    Ok((
        etag,
        AppendHeaders(deadline),
        Bytes::from(entry.into_value()),
    )
        .into_response())
}

/// Write a key
///
/// A proxy may repeat a `PUT`. Behind one, write through `txn`.
#[utoipa::path(put, path = "/v1/{bucket}/keys/{key}", params(KeyPath, InScope, Expiry, Conditions),
    request_body(content = Option<String>, description = "The value", content_type = "application/octet-stream"),
    responses((status = 200, description = "It was written", body = wire::Put,
        headers(("ETag" = String, description = "The revision")))),
)]
async fn put_key(
    call: Call,
    Query(at): Query<InScope>,
    Query(expiry): Query<Expiry>,
    headers: HeaderMap,
    Raw(value): Raw,
) -> Answer {
    let (key, scope, condition) = (
        call.tail(),
        at.scope()?,
        Conditions::of(&headers)?.of_write()?,
    );
    let ttl = expiry
        .ttl
        .map(|text| Ttl::new(parse_duration(&text)?))
        .transpose()?;
    check_key(key)?;
    let stores = !matches!(condition, Condition::Revision(_));
    let store = call.store_to_commit(true, stores).await?;
    let (size, limit) = (value.len(), store.options().get_max_value_bytes());
    if size > limit {
        return Err(Refusal::too_large(format!(
            "the value has {size} bytes; the limit is {limit}"
        )));
    }
    let write = Write::new(
        Action::Put(value[..].into()),
        ttl.map_or(TtlRule::None, TtlRule::After),
    );
    let transaction = Transaction::of(key, write.when(condition));
    match store.scope(scope).commit(transaction).await?.into_outcome() {
        Outcome::Applied(revision) => {
            let put = wire::Put::new(key, &Conditional::Applied(revision), Numbers::Text);
            Ok(([(ETAG, etag(revision))], Json(put)).into_response())
        }
        Outcome::Rejected(current) => Err(failed(key, current.as_ref())),
        _ => Err(kv_core::Error::new(ErrorKind::Other, "the store's answer does not fit").into()),
    }
}

/// Delete a key
///
/// A proxy may repeat a `DELETE`. Behind one, delete through `txn`.
#[utoipa::path(delete, path = "/v1/{bucket}/keys/{key}", params(KeyPath, InScope, Conditions),
    responses((status = 200, description = "It is gone, or never was", body = wire::Deleted)),
)]
async fn delete_key(
    call: Call,
    Query(at): Query<InScope>,
    headers: HeaderMap,
) -> Answer<Json<wire::Deleted>> {
    let (key, scope, condition) = (
        call.tail(),
        at.scope()?,
        Conditions::of(&headers)?.of_write()?,
    );
    let scoped = call.store_to_change().await?.scope(scope);
    let write = Write::new(Action::Delete, TtlRule::None).when(condition);
    match scoped
        .commit(Transaction::of(key, write))
        .await?
        .into_outcome()
    {
        Outcome::Rejected(current) => Err(failed(key, current.as_ref())),
        outcome => Ok(Json(wire::Deleted::new(
            key,
            matches!(outcome, Outcome::Applied(_)),
        ))),
    }
}

fn etag(revision: Revision) -> HeaderValue {
    HeaderValue::try_from(format!("\"{revision}\"")).unwrap_or_else(|_| revision.get().into())
}

fn failed(key: &str, current: Option<&Entry>) -> Refusal {
    let revision = current.map(Entry::revision);
    let state = match revision {
        Some(revision) => format!("exists, at revision {revision}"),
        None => "does not exist".to_owned(),
    };
    let message = format!("the condition failed: {} {state}", quote(key));
    Refusal {
        etag: revision.map(etag),
        ..Refusal::new(
            StatusCode::PRECONDITION_FAILED,
            ErrorKind::Conflict,
            message,
        )
    }
}

impl Conditions {
    fn of(headers: &HeaderMap) -> Answer<Self> {
        Ok(Self {
            if_match: Tag::of(headers, IF_MATCH)?,
            if_none_match: Tag::of(headers, IF_NONE_MATCH)?,
        })
    }

    fn of_write(self) -> Answer<Condition> {
        match (self.if_match, self.if_none_match) {
            (None, None) => Ok(Condition::Always),
            (Some(Tag::Revision(revision)), None) => Ok(Condition::Revision(revision)),
            (None, Some(Tag::Any)) => Ok(Condition::Absent),
            _ => Err(Refusal::invalid(
                "a write takes one condition: If-Match with a revision, or If-None-Match: *",
            )),
        }
    }
}

impl Tag {
    fn of(headers: &HeaderMap, name: HeaderName) -> Answer<Option<Self>> {
        let mut given = headers.get_all(&name).iter();
        let Some(first) = given.next() else {
            return Ok(None);
        };
        // A proxy that compresses makes the tag weak, and people leave out the quotes.
        let tag = match first.to_str().unwrap_or_default() {
            "*" => Some(Self::Any),
            text => (text.trim_start_matches("W/").trim_matches('"').parse().ok())
                .map(|number| Self::Revision(Revision::new(number))),
        };
        let refuse =
            || Refusal::invalid(format!("{name} takes one revision, as ETag gives it, or *"));
        tag.filter(|_| given.next().is_none())
            .map(Some)
            .ok_or_else(refuse)
    }

    fn matches(self, entry: &Entry) -> bool {
        match self {
            Self::Any => true,
            Self::Revision(revision) => revision == entry.revision(),
        }
    }
}
