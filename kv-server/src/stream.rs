//! Replies that last, as server-sent events.

use crate::call::Call;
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
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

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
    Now(Bytes),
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
fn block(fields: String, data: &impl Serialize) -> Bytes {
    let mut block = json((fields + "data: ").into_bytes(), data);
    block.extend(b"\n\n");
    block.into()
}

pub(crate) fn json(mut after: Vec<u8>, data: &impl Serialize) -> Vec<u8> {
    // Our shapes have only text as their keys, and memory takes every write.
    let _ = serde_json::to_writer(&mut after, data);
    after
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
    let (dismissed, payer) = (call.clone(), call.clone());
    let frames = items.then(move |item| framed(payer.clone(), item, frame));
    let sender = Sender {
        dismissed: async move { dismissed.dismissed().await }.boxed(),
        call,
        frames: frames.boxed(),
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

/// The item's frame, once there is room for it.
async fn framed<T>(call: Call, item: kv_core::Result<T>, frame: fn(&T) -> Frame) -> Answer<Frame> {
    let (item, budget) = (item?, &call.shared().budget);
    let size = match frame(&item) {
        Frame::Now(block) => match (block.len(), budget.try_hold(block)) {
            (_, Ok(block)) => return Ok(Frame::Now(block)),
            (size, Err(_)) => size,
        },
        later => return Ok(later),
    };
    // Streams share the item, so they wait with that and not each with its own text of it.
    let room = Box::pin(budget.take(size)).await?;
    Ok(match frame(&item) {
        Frame::Now(block) => Frame::Now(room.hold(block)),
        later => later,
    })
}

struct Sender {
    call: Call,
    dismissed: BoxFuture<'static, Refusal>,
    frames: BoxStream<'static, Answer<Frame>>,
    heartbeat: Interval,
    unsent: Option<Cursor>,
    _place: OwnedSemaphorePermit,
}

impl Sender {
    async fn next(&mut self) -> Answer<Option<Bytes>> {
        loop {
            let frame = tokio::select! {
                biased;
                refusal = &mut self.dismissed => return Err(refusal),
                _ = self.heartbeat.tick() => return Ok(Some(self.beat())),
                frame = self.frames.next() => frame.transpose()?,
            };
            match frame {
                Some(Frame::Later(cursor)) => self.unsent = Some(cursor),
                Some(Frame::Now(block)) => {
                    self.unsent = None;
                    return Ok(Some(block));
                }
                None => return Ok(None),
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
        Some(block(format!("event: {ERROR_EVENT}\n"), &failed))
    }
}

pub(crate) fn unbuffered(
    kind: &'static str,
    chunks: impl Stream<Item = Bytes> + Send + 'static,
) -> Response {
    // Otherwise nginx holds a reply back until it has a buffer full.
    let headers = [(CONTENT_TYPE.as_str(), kind), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}
