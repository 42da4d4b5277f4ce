use crate::backend::Subscription;
use crate::{Cursor, Event, Result, Store};
use futures::stream::{BoxStream, FusedStream};
use futures::{Stream, StreamExt};
use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// An event, or word that a watch has moved on without one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// A matching event.
    Event(Event),
    /// No further event matched up to here. Saving this keeps a quiet watch's cursor from ageing
    /// out of the history.
    Progress(Cursor),
}

impl Update {
    /// Where to resume so as to get what follows this update.
    pub fn cursor(&self) -> &Cursor {
        match self {
            Self::Event(event) => event.cursor(),
            Self::Progress(cursor) => cursor,
        }
    }
}

/// A stream of [`Event`]s, in revision order within each scope, without gaps or repeats.
///
/// It reconnects by itself, and ends only after it has given an error, such as
/// [`Lagged`](crate::ErrorKind::Lagged). Cancelling a wait for the next event loses nothing.
#[derive(Debug)]
#[must_use = "a watch reports nothing unless it is polled"]
pub struct Watch(Updates);

impl Watch {
    pub(crate) fn new(store: Store, subscription: Subscription) -> Self {
        let (cursor, stream) = subscription.into_parts();
        Self(Updates {
            cursor,
            stream: Some(stream),
            unfinished: VecDeque::new(),
            store,
        })
    }

    /// Waits for the next event. Unlike `StreamExt::next`, it needs no import.
    pub async fn recv(&mut self) -> Result<Event> {
        self.next().await.unwrap_or_else(|| Err(ended()))
    }

    /// Waits for the matching events of the next commit: one for a single write, and all of a
    /// transaction's. Cancelling the wait loses nothing.
    pub async fn recv_batch(&mut self) -> Result<Vec<Event>> {
        let updates = &mut self.0;
        loop {
            if let Some(last) = updates.unfinished.back().filter(|it| it.ends_commit()) {
                updates.cursor = last.cursor().clone();
                return Ok(updates.unfinished.drain(..).collect());
            }
            let next = poll_fn(|cx| updates.poll_backend(cx)).await;
            match next.unwrap_or_else(|| Err(ended()))? {
                Update::Event(event) => updates.unfinished.push_back(event),
                Update::Progress(cursor) if updates.unfinished.is_empty() => {
                    updates.cursor = cursor
                }
                Update::Progress(_) => {}
            }
        }
    }

    /// Where to resume so as to get the events that this watch has not yet given.
    pub fn cursor(&self) -> &Cursor {
        self.0.cursor()
    }

    /// The same watch, also reporting its progress past events that do not match.
    pub fn with_progress(self) -> Updates {
        self.0
    }
}

fn ended() -> crate::Error {
    crate::Error::invalid("the watch has already ended with an error")
}

impl Stream for Watch {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            return Poll::Ready(match ready!(self.0.poll_next_unpin(cx)) {
                Some(Ok(Update::Progress(_))) => continue,
                Some(Ok(Update::Event(event))) => Some(Ok(event)),
                Some(Err(error)) => Some(Err(error)),
                None => None,
            });
        }
    }
}

impl FusedStream for Watch {
    fn is_terminated(&self) -> bool {
        self.0.is_terminated()
    }
}

/// A [`Watch`] that gives [`Update`]s.
#[must_use = "a watch reports nothing unless it is polled"]
pub struct Updates {
    cursor: Cursor,
    stream: Option<BoxStream<'static, Result<Update>>>,
    /// What a cancelled wait for a batch had gathered.
    unfinished: VecDeque<Event>,
    /// Keeps the backend's connections and sweeper alive.
    pub(crate) store: Store,
}

impl Updates {
    /// Where to resume so as to get the events that this watch has not yet given.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    fn poll_backend(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Update>>> {
        let Some(stream) = &mut self.stream else {
            return Poll::Ready(None);
        };
        let next = ready!(stream.poll_next_unpin(cx))
            .unwrap_or_else(|| Err(crate::Error::lagged("the backend stopped sending events")));
        crate::meter::watched(&next);
        if next.is_err() {
            self.stream = None;
            self.unfinished.clear();
        }
        Poll::Ready(Some(next))
    }
}

impl Stream for Updates {
    type Item = Result<Update>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = match self.unfinished.pop_front() {
            Some(event) => Some(Ok(Update::Event(event))),
            None => ready!(self.poll_backend(cx)),
        };
        if let Some(Ok(update)) = &next {
            self.cursor = update.cursor().clone();
        }
        Poll::Ready(next)
    }
}

impl FusedStream for Updates {
    fn is_terminated(&self) -> bool {
        self.stream.is_none()
    }
}

impl fmt::Debug for Updates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Updates");
        fields.field("cursor", &self.cursor).finish_non_exhaustive()
    }
}
