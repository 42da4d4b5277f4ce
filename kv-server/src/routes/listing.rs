//! Pages of one scope's keys.

use super::prelude::*;
use crate::extract::switch;
use crate::limits::{LISTING_BYTES, PAGE_BYTES, PAGE_ITEMS};
use futures::{StreamExt, TryStreamExt};
use kv_core::{Item, KeyInfo, Listing};
use std::num::NonZeroUsize;
use wire::{Listed, Numbers};

pub(super) fn add(routes: Routes) -> Routes {
    routes.add(Right::Read, routes!(list_keys))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// Only keys that start with this.
    #[serde(default)]
    prefix: String,
    /// Start after this key: the `next` of the page before.
    #[serde(default)]
    after: String,
    /// A page has at most this many items, and never more than 1,000.
    #[param(value_type = Option<usize>, minimum = 1)]
    limit: Option<NonZeroUsize>,
    /// Go from the highest key down.
    #[serde(default, deserialize_with = "switch")]
    reverse: bool,
    /// Include the values.
    #[serde(default, deserialize_with = "switch")]
    values: bool,
}

/// Some keys, in byte order.
#[derive(Serialize, ToSchema)]
struct Page {
    items: Vec<Listed>,
    /// The `after` of the next page, or null if this is the last.
    next: Option<String>,
}

/// List keys
#[utoipa::path(get, path = "/v1/{bucket}/keys", params(InScope, Paging),
    responses((status = 200, description = "One page", body = Page)),
)]
async fn list_keys(
    call: Call,
    Query(at): Query<InScope>,
    Query(paging): Query<Paging>,
) -> Answer<Json<Page>> {
    let scope = at.scope()?;
    call.reserve(LISTING_BYTES).await?;
    let scoped = call.store_to_read().await?.scope(scope);
    let mut listing = match paging.values {
        true => (paging.apply(scoped.list(&paging.prefix)))
            .map_ok(|item| (Some(item.value().clone()), KeyInfo::from(item)))
            .boxed(),
        false => (paging
            .apply(scoped.keys(&paging.prefix))
            .map_ok(|key| (None, key)))
        .boxed(),
    };
    let (mut items, mut bytes, mut last) = (Vec::new(), 0, None);
    while let Some((value, listed)) = listing.try_next().await? {
        bytes += listed.key().len() + value.as_ref().map_or(0, |value| value.len());
        if last.is_some() && (items.len() == paging.most() || bytes > PAGE_BYTES) {
            return Ok(Json(Page { items, next: last }));
        }
        items.push(Listed::new(&listed, value.as_ref(), Numbers::Text));
        last = Some(listed.into_key());
    }
    Ok(Json(Page { items, next: None }))
}

impl Paging {
    fn most(&self) -> usize {
        self.limit
            .map_or(PAGE_ITEMS, |limit| limit.get().min(PAGE_ITEMS))
    }

    fn apply<T: From<Item>>(&self, listing: Listing<T>) -> Listing<T> {
        // One more shows whether there is another page.
        let mut listing = listing.limit(self.most() + 1);
        if !self.after.is_empty() {
            listing = listing.after(&self.after);
        }
        if self.reverse {
            listing.reverse()
        } else {
            listing
        }
    }
}
