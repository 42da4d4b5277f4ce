//! Cursors that the store keeps under a name.

use super::prelude::*;
use kv_events::Checkpoint;
use kv_http::protocol::Place;

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(get_checkpoint)))
        .add(Right::Write, routes!(put_checkpoint))
        .add(Right::Write, routes!(delete_checkpoint))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "the gate reads the path")]
struct NamePath {
    #[param(min_length = 1, max_length = 512, example = "mailer")]
    name: String,
}

#[derive(Serialize, ToSchema)]
struct CheckpointDeleted {
    deleted: bool,
}

/// Read a checkpoint
#[utoipa::path(get, path = "/v1/{bucket}/checkpoints/{name}", params(NamePath),
    responses((status = 200, description = "Its cursor", body = Place)),
)]
async fn get_checkpoint(call: Call) -> Answer<Json<Place>> {
    let checkpoint = Checkpoint::new(&call.store_to_read().await?, call.tail())?;
    let cursor = checkpoint.load().await?.ok_or_else(|| {
        Refusal::not_found(format!(
            "there is no checkpoint {}",
            kv_core::quote(call.tail())
        ))
    })?;
    Ok(Json(Place::from(&cursor)))
}

/// Save a checkpoint
///
/// The store holds the events after it, up to a bound. Save only a cursor that ends a commit.
#[utoipa::path(put, path = "/v1/{bucket}/checkpoints/{name}", params(NamePath), request_body = Place,
    responses((status = 200, description = "It was saved", body = Place)),
)]
async fn put_checkpoint(call: Call, Json(place): Json<Place>) -> Answer<Json<Place>> {
    let cursor = place.parse()?;
    let checkpoint = Checkpoint::new(&call.store_that_exists().await?, call.tail())?;
    checkpoint.save(&cursor).await?;
    Ok(Json(Place::from(&cursor)))
}

/// Remove a checkpoint
#[utoipa::path(delete, path = "/v1/{bucket}/checkpoints/{name}", params(NamePath),
    responses((status = 200, description = "It is gone, or never was", body = CheckpointDeleted)),
)]
async fn delete_checkpoint(call: Call) -> Answer<Json<CheckpointDeleted>> {
    let checkpoint = Checkpoint::new(&call.store_to_change().await?, call.tail())?;
    let deleted = checkpoint.delete().await?;
    Ok(Json(CheckpointDeleted { deleted }))
}
