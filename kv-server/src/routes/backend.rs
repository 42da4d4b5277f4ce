//! What the `http://` backend uses. These take their keys in the body, and leave nothing out.

use super::events;
use super::prelude::*;
use crate::stream::{self, Frame};
use kv_core::backend::Action;
use kv_core::{Item, Update};
use kv_http::protocol::{
    Address, Commit, CommitReply, Disrupted, Found, Happened, Place, ScanRequest, Scanned,
    WatchRequest,
};
use std::time::Duration;

/// A scan that finds nothing for a while must still show that the server is alive.
const SCAN_HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(read)))
        .add(Right::Read, routes!(commit))
        .add(Right::Read, routes!(scan))
        .add(Right::Read, routes!(watch))
        .add(Right::Read, routes!(oldest))
        .schema::<Scanned>()
        .schema::<Happened>()
}

/// Read a key with all its times
#[utoipa::path(post, path = "/v1/{bucket}/read", tag = "backend", request_body = Address,
    responses((status = 200, description = "The entry, or null", body = Found)),
)]
async fn read(call: Call, Json(address): Json<Address>) -> Answer<Json<Found>> {
    let (scope, key) = address.parse()?;
    let entry = call.store_to_read().await?.scope(scope).get(&key).await?;
    Ok(Json(Found::new(entry.as_ref())))
}

/// Carry out a transaction of steps
///
/// One with writes takes the access `write`.
#[utoipa::path(post, path = "/v1/{bucket}/commit", tag = "backend", request_body = Commit,
    responses((status = 200, description = "It was applied, or a condition failed", body = CommitReply)),
)]
async fn commit(call: Call, Json(request): Json<Commit>) -> Answer<Json<CommitReply>> {
    let (scope, transaction) = request.parse()?;
    let mut actions = transaction.steps().iter().map(|step| &step.write.action);
    let stores = actions.any(|action| matches!(action, Action::Put(_) | Action::Add(_)));
    let scoped = call
        .store_to_commit(transaction.writes(), stores)
        .await?
        .scope(scope);
    let committed = scoped.commit(transaction).await?;
    let disruptions = scoped.store().backend().disruptions(scoped.scope());
    let disruptions = disruptions.into_iter().map(Disrupted::from).collect();
    Ok(Json(CommitReply::new(&committed, disruptions)))
}

/// List the keys of one scope, or of many
///
/// Each event's `data` is a `Scanned`. The listing is whole only if an event of the type `end`
/// follows.
#[utoipa::path(post, path = "/v1/{bucket}/scan", tag = "backend", request_body = ScanRequest,
    responses((status = 200, description = "The stream", content_type = "text/event-stream", body = String)),
)]
async fn scan(call: Call, Json(request): Json<ScanRequest>) -> Answer {
    let items = request.on(&call.store_to_read().await?)?;
    let place = call.shared().streams.take()?;
    let frame = |item: &Item| Frame::data(None, &Scanned::from(item));
    Ok(stream::events(call, place, SCAN_HEARTBEAT, items, frame))
}

/// Follow changes with all their times
///
/// Each event's `data` is a `Happened`, and its `id` a cursor. A block with only an `id` is progress.
#[utoipa::path(post, path = "/v1/{bucket}/watch", tag = "backend", request_body = WatchRequest,
    responses((status = 200, description = "The stream", content_type = "text/event-stream", body = String,
        headers(("Kv-Cursor" = String, description = "The cursor that it starts after")))),
)]
async fn watch(call: Call, Json(request): Json<WatchRequest>) -> Answer {
    let (filter, from) = request.parse()?;
    let store = call.existing().await?;
    let store = store.ok_or_else(|| events::missing(&call, from.as_ref()))?;
    let frame = |update: &Update| match update {
        Update::Event(event) => Frame::data(Some(event.cursor()), &Happened::from(event)),
        other => Frame::progress(other.cursor()),
    };
    events::subscribe(call, &store, filter, from, frame).await
}

/// Give the cursor before the oldest event that the history still has
#[utoipa::path(get, path = "/v1/{bucket}/oldest", tag = "backend",
    responses((status = 200, description = "The cursor", body = Place)),
)]
async fn oldest(call: Call) -> Answer<Json<Place>> {
    let store = call.store_that_exists().await?;
    Ok(Json(Place::from(&store.backend().oldest().await?)))
}
