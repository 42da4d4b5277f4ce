//! A request that has been let in, and its way to the store.

use crate::buckets::Handle;
use crate::budget::{Budget, Room, no_room};
use crate::refusal::{Answer, Refusal};
use crate::server::Shared;
use crate::tokens::{Grant, Right};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use kv_core::{Bucket, Error, ErrorKind, HistoryLimits, Store, quote};
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::time::timeout;

#[derive(Clone)]
pub(crate) struct Call(Arc<Admitted>);

struct Admitted {
    shared: Arc<Shared>,
    grant: Arc<Grant>,
    bucket: Bucket,
    tail: String,
    /// The highest right that the request has used.
    right: Mutex<Right>,
    handle: Mutex<Option<Arc<Handle>>>,
    /// A stream or a wait holds on to what its request said, and so to the room that it took.
    rooms: Mutex<Vec<Room>>,
}

impl Call {
    /// A route without a bucket has the server's own, which the token need not cover.
    pub(crate) fn new(
        shared: Arc<Shared>,
        grant: Arc<Grant>,
        bucket: Option<Bucket>,
        tail: String,
    ) -> Answer<Self> {
        if let Some(bucket) = bucket.as_ref().filter(|it| !grant.covers(it)) {
            return Err(forbidden(
                &grant,
                format_args!("is not for the bucket \"{bucket}\""),
            ));
        }
        Ok(Self(Arc::new(Admitted {
            bucket: bucket.unwrap_or_else(|| shared.own_bucket.clone()),
            shared,
            grant,
            tail,
            right: Mutex::new(Right::Read),
            handle: Mutex::default(),
            rooms: Mutex::default(),
        })))
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.0.grant
    }

    pub(crate) fn bucket(&self) -> &Bucket {
        &self.0.bucket
    }

    /// The `{key}` or `{name}` that ends the path, decoded.
    pub(crate) fn tail(&self) -> &str {
        &self.0.tail
    }

    pub(crate) fn may(&self, right: Right) -> bool {
        self.grant().right >= right
    }

    pub(crate) fn require(&self, right: Right) -> Answer<()> {
        if !self.may(right) {
            let (has, needs) = (self.grant().right.as_str(), right.as_str());
            let reason = format_args!("has the access {has}, and this takes {needs}");
            return Err(forbidden(self.grant(), reason));
        }
        let mut highest = self.0.right.lock();
        *highest = right.max(*highest);
        Ok(())
    }

    pub(crate) fn may_have_written(&self) -> bool {
        *self.0.right.lock() > Right::Read
    }

    /// Keeps `room` for as long as the request lasts.
    pub(crate) fn keep(&self, room: Room) {
        self.0.rooms.lock().push(room);
    }

    /// Waits for the turn to read up to `bytes` from the store.
    pub(crate) async fn reserve(&self, bytes: usize) -> Answer<()> {
        self.reserve_in(&self.shared().reading, bytes).await
    }

    pub(crate) async fn reserve_in(&self, budget: &Budget, bytes: usize) -> Answer<()> {
        let patience = self.shared().buckets.common_options().backend_timeout();
        let room = timeout(patience, budget.take(bytes)).await;
        self.keep(room.map_err(|_| no_room())??);
        Ok(())
    }

    /// Like [`Self::reserve`], for so many values. One alone is answered as soon as it is read.
    pub(crate) async fn reserve_values(&self, count: usize) -> Answer<()> {
        let largest = self.shared().buckets.common_options().get_max_value_bytes();
        match count {
            ..=1 => Ok(()),
            _ => self.reserve(count.saturating_mul(largest)).await,
        }
    }

    /// The bucket that the request has used, if any.
    pub(crate) fn handle(&self) -> Option<Arc<Handle>> {
        self.0.handle.lock().clone()
    }

    /// The bucket, unless it is missing. It refuses writes until a higher right is required.
    pub(crate) async fn existing(&self) -> Answer<Option<Store>> {
        let handle = self.shared().buckets.existing(self.bucket()).await?;
        Ok(handle.map(|handle| self.hold(handle)))
    }

    /// For a request about a whole bucket, which a mistyped name must not satisfy.
    pub(crate) async fn store_that_exists(&self) -> Answer<Store> {
        self.existing().await?.ok_or_else(|| self.missing())
    }

    /// A missing bucket answers as an empty one.
    pub(crate) async fn store_to_read(&self) -> Answer<Store> {
        let empty = || self.shared().buckets.empty(self.bucket()).read_only();
        Ok(self.existing().await?.unwrap_or_else(empty))
    }

    /// For a write that changes only what exists. A missing bucket answers as an empty one.
    pub(crate) async fn store_to_change(&self) -> Answer<Store> {
        self.require(Right::Write)?;
        let empty = || self.shared().buckets.empty(self.bucket());
        Ok(self.existing().await?.unwrap_or_else(empty))
    }

    /// Creates the bucket if it is missing.
    pub(crate) async fn store_to_write(&self) -> Answer<Store> {
        self.create(None).await
    }

    /// For a transaction, which `writes` or only reads, and `stores` something or only removes.
    pub(crate) async fn store_to_commit(&self, writes: bool, stores: bool) -> Answer<Store> {
        match (writes, stores) {
            (false, _) => self.store_to_read().await,
            (true, false) => self.store_to_change().await,
            (true, true) => self.store_to_write().await,
        }
    }

    pub(crate) async fn create(&self, history: Option<HistoryLimits>) -> Answer<Store> {
        self.require(Right::Write)?;
        let handle = self
            .shared()
            .buckets
            .created(self.bucket(), history)
            .await?;
        Ok(self.hold(handle))
    }

    pub(crate) fn missing(&self) -> Refusal {
        Refusal::not_found(format!("there is no bucket \"{}\"", self.bucket()))
    }

    /// Makes the next request open the bucket anew.
    pub(crate) fn forget_bucket(&self) {
        if let Some(handle) = self.0.handle.lock().take() {
            self.shared().buckets.forget(&handle);
        }
    }

    /// Resolves when the server stops, or the token no longer allows this request.
    pub(crate) async fn dismissed(&self) -> Refusal {
        let (mut tokens, right) = (self.shared().tokens.subscribe(), *self.0.right.lock());
        let is_revoked = |tokens: &crate::Tokens| {
            let grant = tokens.find(self.grant().token.expose().as_bytes());
            !grant.is_some_and(|it| it.right >= right && it.covers(self.bucket()))
        };
        let stop = self.shared().stop.child_token();
        tokio::select! {
            () = stop.cancelled() => Refusal::stopping(),
            _ = tokens.wait_for(is_revoked) => forbidden(self.grant(), "no longer allows this"),
        }
    }

    fn hold(&self, handle: Arc<Handle>) -> Store {
        let store = match self.may_have_written() {
            true => handle.store.clone(),
            false => handle.read_only.clone(),
        };
        *self.0.handle.lock() = Some(handle);
        store
    }
}

fn forbidden(grant: &Grant, reason: impl std::fmt::Display) -> Refusal {
    let message = format!("the token {} {reason}", quote(&grant.name));
    Error::new(ErrorKind::PermissionDenied, message).into()
}

pub(crate) fn unauthorized(message: &str) -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        ErrorKind::PermissionDenied,
        message,
    )
}

impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let call = parts.extensions.remove();
        call.ok_or_else(|| unauthorized("the route has not checked a token"))
    }
}
