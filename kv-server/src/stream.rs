//! Replies that last: server-sent events, and JSON that is slow to come.

use crate::budget::SMALL;
use crate::call::Call;
use crate::extract::Json;
use crate::refusal::{Answer, Refusal};
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use kv_core::{Cursor, ErrorKind};
use kv_http::protocol::{END_EVENT, ERROR_EVENT};
use kv_http::wire::Failed;
use serde::Serialize;
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

/// One block of a stream. Its `data` is JSON.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it documents what `events` sends")]
pub(crate) struct ServerSentEvent {
    /// `error` or `end`, on a stream's last block.
    event: Option<String>,
    id: Option<String>,
    data: Option<String>,
}

/// What a stream sends for one item.
pub(crate) enum Frame {
    /// A block, at once.
    Now(Vec<u8>),
    /// A cursor that can wait for the next heartbeat.
    Later(Cursor),
}

impl Frame {
    pub(crate) fn data(id: Option<&Cursor>, data: &impl Serialize) -> Self {
        let id = id.map(|id| format!("id: {id}\n"));
        Self::Now(block(id.unwrap_or_default(), data))
    }

    /// A standard client notes the id, to resume from, and reports no event.
    pub(crate) fn progress(cursor: &Cursor) -> Self {
        Self::Now(format!("id: {cursor}\n\n").into())
    }
}

/// JSON has no line break, so nothing in it can start another field.
fn block(fields: String, data: &impl Serialize) -> Vec<u8> {
    let mut block = (fields + "data: ").into_bytes();
    // Our shapes have only text as their keys, and memory takes every write.
    let _ = serde_json::to_writer(&mut block, data);
    block.extend(b"\n\n");
    block
}

/// Sends `items` as server-sent events, until they end or fail, or the call is dismissed.
pub(crate) fn events<T: Send + 'static>(
    call: Call,
    place: OwnedSemaphorePermit,
    heartbeat: Duration,
    items: impl Stream<Item = kv_core::Result<T>> + Send + 'static,
    frame: fn(&T) -> Frame,
) -> Response {
    let mut heartbeat = interval_at(
        Instant::now() + heartbeat,
        heartbeat.max(Duration::from_millis(1)),
    );
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let dismissed = call.clone();
    let sender = Sender {
        dismissed: async move { dismissed.dismissed().await }.boxed(),
        call,
        items: items.boxed(),
        frame,
        heartbeat,
        unsent: None,
        _place: place,
    };
    let blocks = stream::unfold(Some(Box::new(sender)), async |sender| {
        let mut sender = sender?;
        Some(match sender.next().await {
            Ok(Some(block)) => (block, Some(sender)),
            Ok(None) => (format!("event: {END_EVENT}\ndata: {{}}\n\n").into(), None),
            Err(refusal) => (sender.last_words(refusal)?, None),
        })
    });
    unbuffered("text/event-stream", blocks)
}

struct Sender<T> {
    call: Call,
    dismissed: BoxFuture<'static, Refusal>,
    items: BoxStream<'static, kv_core::Result<T>>,
    frame: fn(&T) -> Frame,
    heartbeat: Interval,
    unsent: Option<Cursor>,
    _place: OwnedSemaphorePermit,
}

impl<T> Sender<T> {
    async fn next(&mut self) -> Answer<Option<Bytes>> {
        loop {
            let item = tokio::select! {
                biased;
                refusal = &mut self.dismissed => return Err(refusal),
                _ = self.heartbeat.tick() => return Ok(Some(self.beat())),
                item = self.items.next() => item.transpose()?,
            };
            let Some(item) = item else { return Ok(None) };
            let size = match (self.frame)(&item) {
                Frame::Later(cursor) => {
                    self.unsent = Some(cursor);
                    continue;
                }
                Frame::Now(block) => {
                    self.unsent = None;
                    if block.len() <= SMALL {
                        return Ok(Some(block.into()));
                    }
                    match self.call.shared().budget.try_take(block.len()) {
                        Ok(room) => return Ok(Some(room.hold(block.into()))),
                        Err(_) => block.len(),
                    }
                }
            };
            // Streams share the item, so they wait with that and not each with its own text of it.
            let room = tokio::select! {
                refusal = &mut self.dismissed => return Err(refusal),
                room = self.call.shared().budget.take(size) => room?,
            };
            if let Frame::Now(block) = (self.frame)(&item) {
                return Ok(Some(room.hold(block.into())));
            }
        }
    }

    fn beat(&mut self) -> Bytes {
        let id = self.unsent.take().map(|cursor| format!("id: {cursor}\n"));
        format!(": heartbeat\n{}\n", id.unwrap_or_default()).into()
    }

    /// A stop is no error: the client is to resume, here or at another server.
    fn last_words(&self, refusal: Refusal) -> Option<Bytes> {
        let shared = self.call.shared();
        if shared.stop.is_cancelled() && refusal.error.kind() == ErrorKind::Unavailable {
            return None;
        }
        let failed = Failed::from(&shared.concealed(&refusal.error));
        Some(block(format!("event: {ERROR_EVENT}\n"), &failed).into())
    }
}

/// Gives what `work` does. If that takes longer than a heartbeat, the reply starts anyway, with the
/// status 200, and has blank lines before its JSON, so that no proxy takes it for dead.
pub(crate) async fn patiently<T: Serialize + Send + 'static>(
    call: Call,
    work: impl Future<Output = Answer<T>> + Send + 'static,
) -> Answer {
    let (mut work, heartbeat) = (work.boxed(), call.shared().limits.heartbeat);
    if let Ok(answer) = timeout(heartbeat, &mut work).await {
        return Ok(Json(answer?).into_response());
    }
    let in_flight = call.shared().in_flight.token();
    let rest = stream::unfold(Some((work, call, in_flight)), move |state| async move {
        let (mut work, call, in_flight) = state?;
        let json = match timeout(heartbeat, &mut work).await {
            Err(_) => return Some(("\n".into(), Some((work, call, in_flight)))),
            Ok(Ok(answer)) => serde_json::to_vec(&answer),
            Ok(Err(it)) => serde_json::to_vec(&Failed::from(&call.shared().concealed(&it.error))),
        };
        Some((json.ok()?.into(), None))
    });
    Ok(unbuffered(
        "application/json",
        stream::iter(["\n".into()]).chain(rest),
    ))
}

fn unbuffered(kind: &'static str, chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    // Otherwise nginx holds a reply back until it has a buffer full.
    let headers = [(CONTENT_TYPE.as_str(), kind), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}
