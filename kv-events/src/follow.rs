use crate::snapshot;
use futures::stream::{self, BoxStream, FusedStream};
use futures::{Stream, StreamExt, TryStreamExt};
use kv_core::backend::Backoff;
use kv_core::{
    Cursor, Error, ErrorKind, Event, Filter, Item, Result, Revision, Scope, Store, Watch,
};
use std::collections::HashMap;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// What a [`Follow`] gives: `Current`…, `Ready`, `Event`…, and the same again after `Restarted`.
///
/// A copy must handle `Current`, `Event` and `Restarted`. Any variant added later is safe to ignore.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Followed {
    /// An entry of the snapshot.
    Current(Item),
    /// The snapshot is complete.
    Ready,
    /// A change that the snapshot does not show yet.
    Event(Event),
    /// Events were lost, or the snapshot broke off. Discard everything so far: a new snapshot
    /// follows.
    Restarted,
}

/// The entries that match a filter, and then every later change, with no gap between them.
///
/// A key never goes back to a revision before the one in the snapshot. A key that is removed
/// while the snapshot is taken may be missing from it and still have its last events reported.
/// The filter's kinds apply to the events alone.
///
/// It reconnects by itself, starts over when it lags, and ends only after another error.
#[must_use = "nothing is fetched unless the stream is polled"]
pub struct Follow {
    steps: Option<BoxStream<'static, Result<(Followed, Cursor)>>>,
    cursor: Cursor,
}

impl Follow {
    /// Subscribes. The snapshot is fetched a page at a time, as it is read.
    pub async fn start(store: &Store, filter: impl Into<Filter>) -> Result<Self> {
        let round = Round::start(store.clone(), filter.into()).await?;
        let cursor = round.watch.cursor().clone();
        let steps = stream::try_unfold(Box::new(round), |mut round| async move {
            let followed = round.next_or_restart().await?;
            Ok(Some(((followed, round.watch.cursor().clone()), round)))
        });
        let steps = Some(steps.boxed());
        Ok(Self { steps, cursor })
    }

    /// Waits for the next item. Cancelling the wait loses nothing.
    pub async fn recv(&mut self) -> Result<Followed> {
        let ended = || Error::invalid("the stream has already ended with an error");
        self.next().await.unwrap_or_else(|| Err(ended()))
    }

    /// Where a [`Trigger`](crate::Trigger) can take over, once the snapshot has been read whole. It
    /// may repeat changes that were made during the snapshot.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }
}

impl Stream for Follow {
    type Item = Result<Followed>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(steps) = &mut self.steps else {
            return Poll::Ready(None);
        };
        let step = ready!(steps.poll_next_unpin(cx));
        if !matches!(step, Some(Ok(_))) {
            self.steps = None;
        }
        Poll::Ready(step.map(|step| {
            let (followed, cursor) = step?;
            self.cursor = cursor;
            Ok(followed)
        }))
    }
}

impl FusedStream for Follow {
    fn is_terminated(&self) -> bool {
        self.steps.is_none()
    }
}

impl fmt::Debug for Follow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Follow");
        fields.field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

/// One snapshot, and the watch that was started just before it.
struct Round {
    store: Store,
    filter: Filter,
    watch: Watch,
    snapshot: Option<BoxStream<'static, Result<Item>>>,
    shown: Shown,
}

impl Round {
    async fn start(store: Store, filter: Filter) -> Result<Self> {
        let watch = store.watch(filter.clone()).await?;
        Ok(Self {
            snapshot: Some(snapshot::of(&store, &filter)),
            store,
            filter,
            watch,
            shown: Shown::default(),
        })
    }

    async fn next_or_restart(&mut self) -> Result<Followed> {
        let mut failure = match self.next().await {
            Ok(followed) => return Ok(followed),
            Err(error) => error,
        };
        let mut backoff = Backoff::for_outage();
        while failure.kind() == ErrorKind::Lagged || failure.is_transient() {
            tracing::debug!(target: "kv_events", error = %failure, "starting over");
            if failure.is_transient() {
                backoff.pause().await;
            }
            match Self::start(self.store.clone(), self.filter.clone()).await {
                Ok(round) => {
                    *self = round;
                    return Ok(Followed::Restarted);
                }
                Err(error) if error.is_transient() => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    async fn next(&mut self) -> Result<Followed> {
        if let Some(snapshot) = &mut self.snapshot {
            if let Some(item) = snapshot.try_next().await? {
                self.shown.add(&item);
                return Ok(Followed::Current(item));
            }
            self.snapshot = None;
            return Ok(Followed::Ready);
        }
        loop {
            let event = self.watch.recv().await?;
            if !self.shown.covers(&event) {
                return Ok(Followed::Event(event));
            }
        }
    }
}

/// The revisions in the snapshot. The watch is older, so its first events may repeat them.
#[derive(Default)]
struct Shown(HashMap<Scope, ShownScope>);

#[derive(Default)]
struct ShownScope {
    revisions: HashMap<Box<str>, Revision>,
    newest: Option<Revision>,
}

impl Shown {
    fn add(&mut self, item: &Item) {
        let scope = self.0.entry(item.scope().clone()).or_default();
        let revision = item.entry().revision();
        scope.revisions.insert(item.key().into(), revision);
        scope.newest = scope.newest.max(Some(revision));
    }

    fn covers(&mut self, event: &Event) -> bool {
        let Some(scope) = self.0.get(event.scope()) else {
            return false;
        };
        if scope.newest < Some(event.revision()) {
            // A scope's events come in revision order, so no later one can be covered.
            self.0.remove(event.scope());
            return false;
        }
        let shown = scope.revisions.get(event.key());
        shown.is_some_and(|revision| event.revision() <= *revision)
    }
}
