use crate::backend::{Detail, Direction, Scan};
use crate::limits::{MAX_KEY_BYTES, check_prefix, check_size};
use crate::{Item, Result, ScopeSet, Store};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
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
    store: Store,
    query: Query,
    /// Set at the first poll.
    items: Option<BoxStream<'static, Result<Item>>>,
    _output: PhantomData<fn() -> T>,
}

struct Query {
    scopes: ScopeSet,
    prefix: String,
    detail: Detail,
    after: Option<String>,
    limit: Option<usize>,
    direction: Direction,
}

impl<T: From<Item>> Listing<T> {
    pub(crate) fn new(store: &Store, scopes: ScopeSet, prefix: &str, detail: Detail) -> Self {
        Self {
            store: store.clone(),
            query: Query {
                scopes,
                prefix: prefix.to_owned(),
                detail,
                after: None,
                limit: None,
                direction: Direction::Forward,
            },
            items: None,
            _output: PhantomData,
        }
    }

    /// Starts after this full key, in the listing's direction and in each scope. To get the next
    /// page, give the last key of the one before.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let jobs = kv_memory::open().cluster();
    /// jobs.reconcile("job.", [("1", ""), ("2", ""), ("3", "")]).await?;
    /// let page = jobs.keys("job.").after("job.1").limit(1).to_vec().await?;
    /// assert_eq!(page[0].key(), "job.2");
    /// # Ok(()) }
    /// ```
    pub fn after(mut self, key: impl Into<String>) -> Self {
        self.query.after = Some(key.into());
        self
    }

    /// Ends after this many items.
    pub fn limit(mut self, items: usize) -> Self {
        self.query.limit = Some(items);
        self
    }

    /// Lists from the highest key down.
    pub fn reverse(mut self) -> Self {
        self.query.direction = Direction::Reverse;
        self
    }

    /// Fetches the whole listing.
    pub async fn to_vec(self) -> Result<Vec<T>> {
        self.try_collect().await
    }

    /// Counts the items, without fetching their values.
    pub async fn try_count(mut self) -> Result<u64> {
        self.query.detail = Detail::Keys;
        let mut count = 0;
        while self.try_next().await?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}

impl Query {
    fn start(&self, store: Store) -> Result<BoxStream<'static, Result<Item>>> {
        let Self { scopes, prefix, .. } = self;
        check_prefix(prefix)?;
        let after = self.after.as_ref().map_or(0, String::len);
        check_size("key to start after", after, MAX_KEY_BYTES)?;
        let kinds = (scopes.kinds()).map(|kind| Scan::of_kind(kind, prefix, self.detail));
        let single = (scopes.scopes()).map(|it| Scan::of_scope(it.clone(), prefix, self.detail));
        let scans = kinds.chain(single).map(|scan| {
            scan.with_after(self.after.clone())
                .with_limit(self.limit)
                .with_direction(self.direction)
        });
        let items = stream::iter(scans.collect::<Vec<_>>()).flat_map(move |scan| {
            let span = debug_span!(target: "kv_core", "list", bucket = %store.bucket(), ?scan);
            let mut items = span.in_scope(|| store.backend().scan(scan));
            stream::poll_fn(move |cx| span.in_scope(|| items.poll_next_unpin(cx)))
        });
        Ok(items.take(self.limit.unwrap_or(usize::MAX)).boxed())
    }
}

impl<T: From<Item>> Stream for Listing<T> {
    type Item = Result<T>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = self.get_mut();
        let items = this.items.get_or_insert_with(|| {
            let started = this.query.start(this.store.clone());
            started.unwrap_or_else(|error| stream::iter([Err(error)]).boxed())
        });
        let next = ready!(items.poll_next_unpin(cx));
        if !matches!(next, Some(Ok(_))) {
            *items = stream::empty().boxed();
        }
        Poll::Ready(next.map(|item| item.map(T::from)))
    }
}

impl<T> fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}
