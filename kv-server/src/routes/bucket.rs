//! Whole buckets.

use super::prelude::*;
use crate::slow::patiently;
use kv_core::{Error, ErrorKind, HistoryLimits, Store};
use kv_http::protocol::{BucketInfo, BucketName, Buckets, Destroy, Maintain, Maintained, Open};

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(list_buckets)))
        .add(Right::Read, routes!(open_bucket))
        .add(Right::Read, routes!(ping))
        .add(Right::Read, routes!(info))
        .add(Right::Admin, routes!(maintain))
        .add(Right::Admin, routes!(destroy))
}

/// List the buckets that the token can read
#[utoipa::path(get, path = "/v1/buckets", responses((status = 200, description = "The buckets", body = Buckets)))]
async fn list_buckets(call: Call) -> Answer<Json<Buckets>> {
    let names = call.shared().buckets.names().await?;
    let allowed = names.iter().filter(|bucket| call.grant().covers(bucket));
    let items = allowed.map(BucketName::from).collect();
    Ok(Json(Buckets { items }))
}

/// Check that a bucket exists, or create it
///
/// With the access `write`, it also makes the server open anew a bucket that was removed or lost
/// behind its back.
#[utoipa::path(post, path = "/v1/{bucket}/open", request_body = Open,
    responses((status = 200, description = "It exists", body = BucketName)),
)]
async fn open_bucket(call: Call, Json(request): Json<Open>) -> Answer<Json<BucketName>> {
    let history = request.history.map(HistoryLimits::from);
    let store = match still_existing(&call).await? {
        Some(store) => store,
        None if request.create && call.may(Right::Write) => {
            if history.is_some() {
                call.require(Right::Admin)?;
            }
            call.create(history).await?
        }
        None => return Err(call.missing()),
    };
    if let Some(wanted) = history
        && store.info().await?.history != history
    {
        call.require(Right::Admin)?;
        call.shared()
            .buckets
            .set_history(call.bucket(), wanted)
            .await?;
    }
    Ok(Json(call.bucket().into()))
}

/// A handle outlives its bucket. It then fails, or finds a file that has no bounds for it.
async fn still_existing(call: &Call) -> Answer<Option<Store>> {
    let Some(store) = call.existing().await? else {
        return Ok(None);
    };
    let is_gone = |error: &Error| matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound);
    match store.info().await {
        Ok(info) if info.history.is_some() || info.format_version.is_none() => {
            return Ok(Some(store));
        }
        // From here on everyone finds the bucket empty, which is not for a reader to decide.
        Err(error) if !is_gone(&error) || !call.may(Right::Write) => return Err(error.into()),
        _ => call.forget_bucket(),
    }
    call.existing().await
}

/// Make one round trip to the store
#[utoipa::path(get, path = "/v1/{bucket}/ping", responses((status = 200, description = "It answers", body = BucketName)))]
async fn ping(call: Call) -> Answer<Json<BucketName>> {
    call.store_to_read().await?.ping().await?;
    Ok(Json(call.bucket().into()))
}

/// Show the backend, its time, and how it can lose data
#[utoipa::path(get, path = "/v1/{bucket}/info", responses((status = 200, description = "The report", body = BucketInfo)))]
async fn info(call: Call) -> Answer<Json<BucketInfo>> {
    let mut info = call.store_that_exists().await?.info().await?;
    for warning in &mut info.warnings {
        *warning = call.shared().concealer.conceal(warning);
    }
    Ok(Json(info.into()))
}

/// Remove expired entries and old history now
///
/// After 10 s the reply starts with the status 200, and may then end in an error.
#[utoipa::path(post, path = "/v1/{bucket}/maintain", request_body = Maintain,
    responses((status = 200, description = "What was removed", body = Maintained)),
)]
async fn maintain(call: Call, Json(request): Json<Maintain>) -> Answer {
    let (maintenance, store) = (request.parse()?, call.store_that_exists().await?);
    let work = async move { Ok(Maintained::from(store.maintain(maintenance).await?)) };
    patiently(call, work).await
}

/// Remove a bucket with all its entries and history
///
/// After 10 s the reply starts with the status 200, and may then end in an error.
#[utoipa::path(post, path = "/v1/{bucket}/destroy", request_body = Destroy,
    responses((status = 200, description = "It is gone, or never was", body = BucketName)),
)]
async fn destroy(call: Call, Json(request): Json<Destroy>) -> Answer {
    if !request.yes {
        return Err(Refusal::invalid(
            r#"to remove the bucket, send {"yes": true}"#,
        ));
    }
    let (store, caller) = (call.store_to_change().await?, call.clone());
    // A caller who hangs up must not leave the server with a handle on what is gone.
    let work = call.shared().in_flight.spawn(async move {
        store.destroy().await?;
        caller.forget_bucket();
        Answer::Ok(BucketName::from(caller.bucket()))
    });
    let lost = |_| Error::new(ErrorKind::OutcomeUnknown, "the removal was cut short");
    patiently(call, async move { work.await.map_err(lost)? }).await
}
