use crate::backend::{Detail, Scan};
use crate::limits::check_prefix;
use crate::{Item, Result, Scope, ScopeKind, ScopeSet, Store};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt, future};
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tracing::debug_span;

/// A stream of [`Item`]s or [`KeyInfo`](crate::KeyInfo)s, in byte order of the key within each
/// scope. It fetches a page at a time.
///
/// A key that exists throughout appears exactly once. A failure ends the stream with an error.
#[must_use = "a listing fetches nothing unless it is polled"]
pub struct Listing<T = Item> {
    items: Option<BoxStream<'static, Result<Item>>>,
    _store: Store,
    _output: PhantomData<fn() -> T>,
}

impl<T: From<Item>> Listing<T> {
    pub(crate) fn new(store: &Store, scopes: &ScopeSet, prefix: &str, detail: Detail) -> Self {
        let items = match check_prefix(prefix) {
            Ok(()) => scan_each(store.clone(), scopes, prefix.to_owned(), detail),
            Err(error) => stream::iter([Err(error)]).boxed(),
        };
        Self {
            items: Some(items),
            _store: store.clone(),
            _output: PhantomData,
        }
    }

    /// Fetches the whole listing.
    pub async fn to_vec(self) -> Result<Vec<T>> {
        self.try_collect().await
    }
}

fn scan_each(
    store: Store,
    scopes: &ScopeSet,
    prefix: String,
    detail: Detail,
) -> BoxStream<'static, Result<Item>> {
    let of_scope = |scope| Scan::of_scope(scope, prefix.as_str(), detail);
    let kinds = scopes.kinds().map(|kind| match kind {
        ScopeKind::Cluster => of_scope(Scope::cluster()),
        _ => Scan::of_kind(kind, detail),
    });
    let single = scopes.scopes().cloned().map(of_scope);
    let scans: Vec<_> = kinds.chain(single).collect();
    stream::iter(scans)
        .flat_map(move |scan| {
            let span = debug_span!(target: "kv_core", "list", bucket = %store.bucket(), ?scan);
            let mut items = span.in_scope(|| store.backend().scan(scan));
            stream::poll_fn(move |cx| span.in_scope(|| items.poll_next_unpin(cx)))
        })
        .try_filter(move |item| future::ready(item.key().starts_with(&prefix)))
        .boxed()
}

impl<T: From<Item>> Stream for Listing<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(items) = &mut self.items else {
            return Poll::Ready(None);
        };
        let next = ready!(items.poll_next_unpin(cx));
        if !matches!(next, Some(Ok(_))) {
            self.items = None;
        }
        Poll::Ready(next.map(|item| item.map(T::from)))
    }
}

impl<T> fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}
