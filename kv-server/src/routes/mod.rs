//! The routes. Each module adds its own to the list, with the least right that they take.
//!
//! A route that writes is a `POST`, which no proxy repeats. Only a raw key has `PUT` and `DELETE`.

mod backend;
mod batch;
mod bucket;
mod checkpoints;
mod events;
mod health;
mod keys;
mod listing;
mod lock_status;
mod locks;
mod reconcile;
mod tasks;
mod transactions;

use crate::table::Routes;

const MODULES: &[fn(Routes) -> Routes] = &[
    backend::add,
    batch::add,
    bucket::add,
    checkpoints::add,
    events::add,
    health::add,
    keys::add,
    listing::add,
    lock_status::add,
    locks::add,
    reconcile::add,
    tasks::add,
    transactions::add,
];

pub(crate) fn all(routes: Routes) -> Routes {
    MODULES.iter().fold(routes, |routes, add| add(routes))
}

mod prelude {
    pub(super) use crate::call::Call;
    pub(super) use crate::extract::{InScope, Json, Query};
    pub(super) use crate::refusal::{Answer, Refusal};
    pub(super) use crate::table::Routes;
    pub(super) use crate::tokens::Right;
    pub(super) use kv_http::wire;
    pub(super) use serde::{Deserialize, Serialize};
    pub(super) use utoipa::{IntoParams, ToSchema};
    pub(super) use utoipa_axum::routes;
}
