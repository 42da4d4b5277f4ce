//! `kv txn`.

use super::prelude::*;
use wire::{Numbers, Transacted, Transaction};

pub(super) fn add(routes: Routes) -> Routes {
    routes.add(Right::Read, routes!(transact))
}

/// Check, read and write several keys, together or not at all
///
/// One with writes takes the access `write`.
#[utoipa::path(post, path = "/v1/{bucket}/txn", params(InScope), request_body = Transaction,
    responses((status = 200, description = "It was applied, or a check failed", body = Transacted)),
)]
async fn transact(
    call: Call,
    Query(at): Query<InScope>,
    Json(request): Json<Transaction>,
) -> Answer<Json<Transacted>> {
    let scope = at.scope()?;
    call.reserve_values(request.values()).await?;
    let store = call
        .store_to_commit(request.writes(), request.stores())
        .await?;
    let result = request.on(&store.scope(scope))?.await?;
    Ok(Json(Transacted::new(&request, &result, Numbers::Text)))
}
