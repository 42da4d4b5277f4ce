//! The entries that a filter selects.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kv_core::{Filter, Item, Result, Scope, ScopeKind, Store};
use std::future::ready;

/// One key is read, since listing it as a prefix would also fetch every longer key. Only a whole
/// kind of scope must be listed even then.
pub(crate) fn of(store: &Store, filter: &Filter) -> BoxStream<'static, Result<Item>> {
    let (store, scopes) = (store.clone(), filter.scopes());
    let Some(key) = filter.exact_key().map(str::to_owned) else {
        return store.list(scopes.clone(), filter.key_prefix()).boxed();
    };
    let known = Vec::from_iter(scopes.scopes().cloned().map(Ok));
    let kinds = Vec::from_iter(scopes.kinds().map(|kind| scopes_with(&store, kind, &key)));
    let scopes = stream::iter(known).chain(stream::iter(kinds).flatten());
    let items = scopes.try_filter_map(move |scope| {
        let (scoped, key) = (store.scope(scope), key.clone());
        async move {
            let entry = scoped.get(&key).await?;
            Ok(entry.map(|entry| Item::new(scoped.scope().clone(), key, entry)))
        }
    });
    items.boxed()
}

/// The scopes of a kind that may have the key.
fn scopes_with(store: &Store, kind: ScopeKind, key: &str) -> BoxStream<'static, Result<Scope>> {
    if kind == ScopeKind::Cluster {
        return stream::iter([Ok(Scope::cluster())]).boxed();
    }
    let (listed, key) = (store.keys(kind, key), key.to_owned());
    let exact = listed.try_filter(move |listed| ready(listed.key() == key));
    exact.map_ok(|listed| listed.scope().clone()).boxed()
}
