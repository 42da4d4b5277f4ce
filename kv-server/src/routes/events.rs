//! Changes, as server-sent events.

use super::prelude::*;
use crate::extract::switch;
use crate::stream::{self, Frame};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use futures::StreamExt;
use kv_core::{Cursor, Error, Filter, ScopeKind, ScopeSet, Store, Update};
use kv_events::Checkpoint;
use kv_http::protocol::CURSOR_HEADER;
use wire::{Changed, Numbers};

pub(super) fn add(routes: Routes) -> Routes {
    routes
        .add(Right::Read, routes!(follow_events))
        .schema::<Changed>()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Selection {
    /// In place of `scope`, every scope of one kind, such as `workflow`.
    scope_kind: Option<String>,
    /// In place of `scope`, every scope but the namespaces.
    #[serde(default, deserialize_with = "switch")]
    all_scopes: bool,
    /// Only keys that start with this.
    #[serde(default)]
    prefix: String,
    /// Only this key.
    key: Option<String>,
    /// Only these kinds of event, with commas between: `added`, `updated`, `deleted`, `expired`.
    #[serde(default)]
    kind: String,
    /// Resume after this cursor.
    from: Option<String>,
    /// Resume from this checkpoint, if it has been saved. The stream does not move it.
    checkpoint: Option<String>,
}

/// Follow changes
///
/// Each event's `data` is a `Changed`, and its `id` a cursor. No write after the reply's headers is
/// missed. A stream that fails ends with an event of the type `error`. A missing bucket is 404.
#[utoipa::path(get, path = "/v1/{bucket}/events",
    params(InScope, Selection, ("Last-Event-ID" = Option<String>, Header, nullable = false,
        description = "Resume after this cursor, whatever `from` and `checkpoint` say")),
    responses((status = 200, description = "The stream", content_type = "text/event-stream", body = stream::ServerSentEvent,
        headers(("Kv-Cursor" = String, description = "The cursor that it starts after")))),
)]
async fn follow_events(
    call: Call,
    Query(at): Query<InScope>,
    Query(selection): Query<Selection>,
    headers: HeaderMap,
) -> Answer {
    let filter = selection.filter(&at)?;
    // A client that reconnects sends its first URL again.
    let last_seen = headers
        .get("last-event-id")
        .map(|it| String::from_utf8_lossy(it.as_bytes()));
    let from = last_seen
        .as_deref()
        .filter(|it| !it.is_empty())
        .or(selection.from.as_deref());
    let mut from = from.map(str::parse::<Cursor>).transpose()?;
    let store = watched(&call, from.as_ref()).await?;
    if let (None, Some(name)) = (&from, selection.checkpoint) {
        from = Checkpoint::new(&store, name)?.load().await?;
    }
    let frame = |update: &Update| match update {
        Update::Event(event) => {
            Frame::data(Some(event.cursor()), &Changed::new(event, Numbers::Text))
        }
        other => Frame::Later(other.cursor().clone()),
    };
    subscribe(call, &store, filter, from, frame).await
}

/// What a cursor leads to is gone with its bucket.
pub(super) async fn watched(call: &Call, from: Option<&Cursor>) -> Answer<Store> {
    call.existing()
        .await?
        .ok_or_else(|| match (from, call.missing().error) {
            (Some(_), missing) => Error::lagged(missing).into(),
            (None, missing) => Refusal::not_found(format!(
                r#"{missing}: write to it first, or send {{"create": true}} to its route `open`"#
            )),
        })
}

pub(super) async fn subscribe(
    call: Call,
    store: &Store,
    filter: Filter,
    from: Option<Cursor>,
    frame: fn(&Update) -> Frame,
) -> Answer {
    let place = call.shared().streams.take()?;
    let watch = match &from {
        Some(cursor) => store.watch_from(filter, cursor).await?,
        None => store.watch(filter).await?,
    };
    let start = watch.cursor().clone();
    let header = [(CURSOR_HEADER, start.to_string())];
    let heartbeat = call.shared().limits.heartbeat;
    // Without an id, a client that is cut off before its first event would start over from then.
    let first = futures::stream::iter([Ok(Sent::Start(start))]);
    let updates = watch
        .with_progress()
        .map(move |update| Ok(Sent::Update(update?, frame)));
    let events = stream::events(call, place, heartbeat, first.chain(updates), Sent::frame);
    Ok((header, events).into_response())
}

enum Sent {
    Start(Cursor),
    Update(Update, fn(&Update) -> Frame),
}

impl Sent {
    fn frame(&self) -> Frame {
        match self {
            Self::Start(cursor) => Frame::progress(cursor),
            Self::Update(update, frame) => frame(update),
        }
    }
}

impl Selection {
    fn filter(&self, at: &InScope) -> kv_core::Result<Filter> {
        let scopes: ScopeSet = match (&at.scope, &self.scope_kind, self.all_scopes) {
            (_, None, false) => at.scope()?.into(),
            (None, Some(kind), false) => kind.parse::<ScopeKind>()?.into(),
            (None, None, true) => ScopeSet::all(),
            _ => {
                return Err(Error::invalid(
                    "give one of scope, scope_kind and all_scopes",
                ));
            }
        };
        if self.from.is_some() && self.checkpoint.is_some() {
            return Err(Error::invalid("give from or checkpoint, not both"));
        }
        let filter = match (&self.key, self.prefix.as_str()) {
            (None, prefix) => Filter::new(scopes).prefix(prefix),
            (Some(key), "") => Filter::new(scopes).key(key),
            _ => return Err(Error::invalid("give key or prefix, not both")),
        };
        if self.kind.is_empty() {
            return Ok(filter);
        }
        let kinds = self.kind.split(',').map(str::parse);
        Ok(filter.kinds(kinds.collect::<kv_core::Result<Vec<_>>>()?))
    }
}
