//! Locks that are held by their leases. The server keeps nothing about them.

use super::prelude::*;
use crate::limits::OWNER_BYTES;
use crate::slow::{wait_of, waiting};
use axum::response::IntoResponse;
use kv_core::{Error, Result, Store};
use kv_lock::{DEFAULT_NAMESPACE, Lease, Lock, RunMode};
use wire::{Failed, GivenDuration, LockCheck, Numbers};

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Write, routes!(acquire_lock)))
        .add(Right::Write, routes!(renew_lock))
        .add(Right::Write, routes!(release_lock))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Acquire {
    #[schema(min_length = 1, examples("nightly"))]
    name: String,
    /// The default is `executions`.
    namespace: Option<String>,
    /// How long the lock lasts without renewal. The default is 120 s.
    ttl: Option<GivenDuration>,
    /// Join the queue for up to this long, at most a day. Hanging up leaves it.
    wait: Option<GivenDuration>,
    /// How many holders the lock admits. The default is 1.
    #[schema(minimum = 1, maximum = 10_000)]
    limit: Option<u32>,
    /// The label that others see. The default is the token's name.
    owner: Option<String>,
    /// How long to wait if the store may have lost the lock. The default is 120 s, or `ttl` if that
    /// is more.
    longest_ttl: Option<GivenDuration>,
    /// Succeed without a lease, neither taking nor disturbing the lock.
    #[serde(default)]
    test_mode: bool,
}

/// A wait of over 10 s has the status 200 before its result is known, and so may end in an error.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it documents what `patiently` sends")]
enum Acquired {
    Checked(LockCheck),
    Failed(Failed),
}

/// Take a lock
///
/// The caller holds it only if `state` is `idle`. Nothing renews it but `renew`.
#[utoipa::path(post, path = "/v1/{bucket}/locks/acquire", request_body = Acquire,
    responses((status = 200, description = "It is the caller's, or someone else's", body = Acquired)),
)]
async fn acquire_lock(call: Call, Json(request): Json<Acquire>) -> Answer {
    let wait = wait_of(request.wait.as_ref())?;
    let store = call.store_to_commit(true, !request.test_mode).await?;
    let lock = request.lock(&store, &call.grant().name)?;
    if request.test_mode || wait.is_zero() {
        let mode = match request.test_mode {
            true => RunMode::Test { ignore_lock: true },
            false => RunMode::Production,
        };
        let check = Box::pin(lock.check_as(mode)).await?;
        return Ok(Json(LockCheck::new(&check, Numbers::Text)).into_response());
    }
    let place = call.shared().waits.take()?;
    let check = async move {
        Ok(LockCheck::new(
            &lock.check_within(wait).await?,
            Numbers::Text,
        ))
    };
    waiting(call, place, check).await
}

impl Acquire {
    fn lock(&self, store: &Store, token_name: &str) -> Result<Lock> {
        let owner = self.owner.as_deref().unwrap_or(token_name);
        if owner.len() > OWNER_BYTES {
            return Err(Error::invalid(format!(
                "an owner has at most {OWNER_BYTES} bytes"
            )));
        }
        let namespace = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let lock = Lock::in_namespace(store, namespace, &self.name)?;
        let mut lock = lock.owner(owner).limit(self.limit.unwrap_or(1))?;
        if let Some(ttl) = &self.ttl {
            lock = lock.ttl(ttl.get()?)?;
        }
        if let Some(ttl) = &self.longest_ttl {
            lock = lock.longest_ttl(ttl.get()?)?;
        }
        Ok(lock)
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Renew {
    /// What `acquire` gave.
    lease: String,
    /// How long the lock lasts from now. The default is the TTL that it was taken with.
    ttl: Option<GivenDuration>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Release {
    /// What `acquire` gave.
    lease: String,
}

#[derive(Serialize, ToSchema)]
struct LeaseState {
    state: &'static str,
}

/// Restart a lock's TTL
#[utoipa::path(post, path = "/v1/{bucket}/locks/renew", request_body = Renew,
    responses((status = 200, description = "`renewed`, `expired` or `taken`", body = LeaseState)),
)]
async fn renew_lock(call: Call, Json(request): Json<Renew>) -> Answer<Json<LeaseState>> {
    let mut lease: Lease = request.lease.parse()?;
    if let Some(ttl) = request.ttl {
        lease = lease.with_ttl(ttl.get()?)?;
    }
    let state = lease.renew(&call.store_to_change().await?).await?.as_str();
    Ok(Json(LeaseState { state }))
}

/// Release a lock
#[utoipa::path(post, path = "/v1/{bucket}/locks/release", request_body = Release,
    responses((status = 200, description = "`released`, `expired` or `not_owned`", body = LeaseState)),
)]
async fn release_lock(call: Call, Json(request): Json<Release>) -> Answer<Json<LeaseState>> {
    let lease: Lease = request.lease.parse()?;
    let state = lease
        .release(&call.store_to_change().await?)
        .await?
        .as_str();
    Ok(Json(LeaseState { state }))
}
