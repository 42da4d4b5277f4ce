//! The `http://` backend's listings and watches, which leave nothing out.

use super::events;
use super::prelude::*;
use crate::limits::LISTING_BYTES;
use crate::stream::{self, Frame};
use kv_core::{Item, Update};
use kv_http::protocol::{Happened, Place, ScanRequest, Scanned, WatchRequest};
use std::time::Duration;

/// A scan that finds nothing for a while must still show that the server is alive.
const SCAN_HEARTBEAT: Duration = Duration::from_secs(1);

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(scan)))
        .add(Right::Read, routes!(watch))
        .add(Right::Read, routes!(oldest))
        .schema::<Scanned>()
        .schema::<Happened>()
}

/// List the keys of one scope, or of many
///
/// Each event's `data` is a `Scanned`. The listing is whole only if an event of the type `end`
/// follows.
#[utoipa::path(post, path = "/v1/{bucket}/scan", tag = "backend", request_body = ScanRequest,
    responses((status = 200, description = "The stream", content_type = "text/event-stream", body = stream::ServerSentEvent)),
)]
async fn scan(call: Call, Json(request): Json<ScanRequest>) -> Answer {
    let items = request.on(&call.store_to_read().await?)?;
    let place = call.shared().streams.take()?;
    call.reserve_in(&call.shared().scanning, LISTING_BYTES)
        .await?;
    let frame = |item: &Item| Frame::data(None, &Scanned::from(item));
    Ok(stream::events(call, place, SCAN_HEARTBEAT, items, frame))
}

/// Follow changes with all their times
///
/// Each event's `data` is a `Happened`, and its `id` a cursor. A block with only an `id` is progress.
#[utoipa::path(post, path = "/v1/{bucket}/watch", tag = "backend", request_body = WatchRequest,
    responses((status = 200, description = "The stream", content_type = "text/event-stream", body = stream::ServerSentEvent,
        headers(("Kv-Cursor" = String, description = "The cursor that it starts after")))),
)]
async fn watch(call: Call, Json(request): Json<WatchRequest>) -> Answer {
    let (filter, from) = request.parse()?;
    let store = events::watched(&call, from.as_ref()).await?;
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
