//! Looking at a lock without taking it.

use super::prelude::*;
use kv_lock::{DEFAULT_NAMESPACE, Holder, Lock};
use wire::Integer;

pub(super) fn add(routes: Routes) -> Routes {
    routes.add(Right::Read, routes!(lock_status))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct NamedLock {
    #[param(min_length = 1, example = "nightly")]
    name: String,
    /// The default is `executions`.
    namespace: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct LockStatus {
    held: bool,
    /// Earliest first.
    holders: Vec<LockHolder>,
    waiters: usize,
}

#[derive(Serialize, ToSchema)]
struct LockHolder {
    owner: String,
    /// The fencing token.
    token: Option<Integer>,
    expires_at: String,
}

/// Look at a lock
#[utoipa::path(get, path = "/v1/{bucket}/locks/status", params(NamedLock),
    responses((status = 200, description = "Who holds it, and how many wait", body = LockStatus)),
)]
async fn lock_status(call: Call, Query(lock): Query<NamedLock>) -> Answer<Json<LockStatus>> {
    let namespace = lock.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let lock = Lock::in_namespace(&call.store_to_read().await?, namespace, &lock.name)?;
    let status = lock.status().await?;
    let described = |holder: &Holder| LockHolder {
        owner: holder.owner().to_owned(),
        token: holder.token().map(|token| Integer::text(token.get())),
        expires_at: holder.expires_at().to_string(),
    };
    Ok(Json(LockStatus {
        held: status.is_held(),
        holders: status.holders().iter().map(described).collect(),
        waiters: status.waiters(),
    }))
}
