//! For load balancers and monitoring.

use super::prelude::*;
use crate::server::Shared;
use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use std::sync::Arc;

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add_public(routes!(healthz)))
        .add_public(routes!(readyz))
        .add(Right::Read, routes!(show_metrics))
}

/// Whether the process is up
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It is", body = String)))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the store answers
#[utoipa::path(get, path = "/readyz", responses((status = 200, description = "It does", body = String)))]
async fn readyz(Extension(shared): Extension<Arc<Shared>>) -> Answer<&'static str> {
    let asking = async {
        let Some(handle) = shared.buckets.existing(&shared.own_bucket).await? else {
            return Ok(());
        };
        let answer = handle.store.ping().await;
        if let Err(error) = &answer {
            shared.buckets.review(&handle, error).await;
        }
        answer
    };
    // Whoever asks has shown no token, and so is not told why.
    asking.await.map(|()| "ok\n").map_err(|error| {
        tracing::warn!(target: "kv_server", cause = %shared.concealed(&error), "not ready");
        Refusal::unavailable("the store does not answer")
    })
}

/// Metrics, as Prometheus reads them
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", body = String)))]
async fn show_metrics(call: Call) -> Answer {
    let metrics = call.shared().metrics.as_ref();
    let metrics = metrics.ok_or_else(|| Refusal::not_found("this server shows no metrics"))?;
    let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4")];
    Ok((kind, metrics.render(call.shared())).into_response())
}
