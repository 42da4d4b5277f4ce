//! Cursors that the store keeps under a name.

use super::prelude::*;
use kv_core::Cursor;
use kv_events::Checkpoint;
use kv_http::protocol::Place;

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(get_checkpoint))).add(Right::Write, routes!(set_checkpoint))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "the gate reads the path")]
struct NamePath {
    #[param(min_length = 1, max_length = 512, example = "mailer")]
    name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewPlace {
    /// Null removes the checkpoint.
    // By default, a body that forgot the field would remove it too.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    cursor: Option<String>,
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

/// Save or remove a checkpoint
///
/// The store holds the events after it, up to a bound. Save only a cursor that ends a commit.
#[utoipa::path(post, path = "/v1/{bucket}/checkpoints/{name}", params(NamePath), request_body = NewPlace,
    responses((status = 200, description = "It is as the request says", body = NewPlace)),
)]
async fn set_checkpoint(call: Call, Json(place): Json<NewPlace>) -> Answer<Json<NewPlace>> {
    let cursor: Option<Cursor> = place.cursor.as_deref().map(str::parse).transpose()?;
    let store = match cursor {
        Some(_) => call.store_that_exists().await?,
        None => call.store_to_change().await?,
    };
    let checkpoint = Checkpoint::new(&store, call.tail())?;
    match cursor {
        Some(cursor) => checkpoint.save(&cursor).await?,
        None => checkpoint.delete().await.map(drop)?,
    }
    Ok(Json(place))
}
