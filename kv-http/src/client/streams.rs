//! Listings and watches, which come as server-sent events.

use super::link::{Link, Request};
use super::reply::{self, Risk, SILENCE};
use crate::protocol::{
    CURSOR_HEADER, END_EVENT, ERROR_EVENT, Happened, ScanRequest, Scanned, WatchRequest,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::Response;
use hyper::body::Incoming;
use kv_core::backend::{Backoff, Scan, Subscription};
use kv_core::{Cursor, Error, ErrorKind, Filter, Item, Result, Update};
use serde::de::DeserializeOwned;
use sse_stream::{Sse, SseByteStream};
use std::sync::Arc;
use std::time::Duration;

/// The server sends something every second of a scan.
const SHORTEST_SCAN_SILENCE: Duration = Duration::from_secs(3);

/// The blocks of one response.
struct Blocks(BoxStream<'static, Result<Sse, sse_stream::Error>>);

impl Blocks {
    fn new(response: Response<Incoming>, silence: Duration) -> Self {
        Self(SseByteStream::new(reply::chunks(response.into_body(), silence)).boxed())
    }

    /// The outer error is a broken connection, and the inner one the server's own.
    async fn next(&mut self) -> Result<Result<Sse>> {
        let block = match self.0.next().await {
            Some(Ok(block)) => block,
            Some(Err(cause)) => return Err(Risk::Read.unanswered(reply::root_cause(&cause))),
            None => return Err(Risk::Read.unanswered("it ended the stream")),
        };
        if block.event.as_deref() != Some(ERROR_EVENT) {
            return Ok(Ok(block));
        }
        let error = reply::failure(block.data.unwrap_or_default().as_bytes());
        Ok(Err(error.unwrap_or_else(|| Risk::Read.garbled())))
    }
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T> {
    serde_json::from_str(data).map_err(|_| Risk::Read.garbled())
}

pub(super) fn scan(link: Arc<Link>, path: String, scan: Scan) -> BoxStream<'static, Result<Item>> {
    let listing = Listing {
        link,
        path,
        scan,
        blocks: None,
        last_key: None,
    };
    let items = stream::try_unfold(listing, |mut listing| async move {
        Ok(listing.next().await?.map(|item| (item, listing)))
    });
    items.boxed()
}

struct Listing {
    link: Arc<Link>,
    path: String,
    scan: Scan,
    blocks: Option<Blocks>,
    /// The last key that the current response gave.
    last_key: Option<String>,
}

impl Listing {
    async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            let blocks = match &mut self.blocks {
                Some(blocks) => blocks,
                None => {
                    let body = ScanRequest::from(&self.scan);
                    let request = Request::post(self.path.clone(), &body, Risk::Read)?;
                    let response = self.link.send(&request).await?;
                    let silence = self.link.timeout.max(SHORTEST_SCAN_SILENCE);
                    self.blocks.insert(Blocks::new(response, silence))
                }
            };
            let block = match blocks.next().await {
                Ok(block) => block?,
                Err(broken) => {
                    self.resume_after(broken)?;
                    continue;
                }
            };
            if block.event.as_deref() == Some(END_EVENT) {
                // Only a response that is read to its end leaves its connection for the next.
                let _ = blocks.next().await;
                return Ok(None);
            }
            if let Some(data) = block.data {
                let item = parse::<Scanned>(&data)?.parse()?;
                self.last_key = Some(item.key().to_owned());
                return Ok(Some(item));
            }
        }
    }

    /// Scopes come in no order, so only a listing of one has a place to go on from.
    fn resume_after(&mut self, broken: Error) -> Result<()> {
        let place = self.last_key.take().filter(|_| self.scan.scope().is_some());
        let place = place.ok_or_else(|| self.link.blame(broken))?;
        self.scan = self.scan.clone().with_after(Some(place));
        self.blocks = None;
        Ok(())
    }
}

pub(super) async fn watch(
    link: Arc<Link>,
    path: String,
    filter: Filter,
    after: Option<Cursor>,
) -> Result<Subscription> {
    let source = Source { link, path, filter };
    let (cursor, blocks) = source.subscribe(after.as_ref()).await?;
    let watch = Watch {
        source,
        cursor: cursor.clone(),
        blocks,
        backoff: Backoff::for_outage(),
    };
    let updates = stream::try_unfold(watch, |mut watch| async move {
        Ok(Some((watch.next().await?, watch)))
    });
    Ok(Subscription::new(cursor, updates.into_stream()))
}

struct Source {
    link: Arc<Link>,
    path: String,
    filter: Filter,
}

impl Source {
    async fn subscribe(&self, after: Option<&Cursor>) -> Result<(Cursor, Blocks)> {
        let body = WatchRequest::new(&self.filter, after);
        let request = Request::post(self.path.clone(), &body, Risk::Read)?;
        let response = self.link.send(&request).await?;
        let start = response.headers().get(CURSOR_HEADER);
        let start = start.and_then(|it| it.to_str().ok()?.parse().ok());
        let start = start.ok_or_else(|| self.link.blame(Risk::Read.garbled()))?;
        Ok((start, Blocks::new(response, SILENCE)))
    }
}

struct Watch {
    source: Source,
    /// Just after the last update that was given.
    cursor: Cursor,
    blocks: Blocks,
    backoff: Backoff,
}

impl Watch {
    async fn next(&mut self) -> Result<Update> {
        loop {
            let block = match self.blocks.next().await.and_then(|block| block) {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    self.reconnect().await?;
                    continue;
                }
                block => block?,
            };
            let Some(id) = block.id else { continue };
            let cursor: Cursor = id.parse()?;
            let update = match block.data {
                Some(data) => Update::Event(parse::<Happened>(&data)?.parse(cursor)?),
                None if cursor == self.cursor => continue,
                None => Update::Progress(cursor),
            };
            self.cursor = update.cursor().clone();
            self.backoff.reset();
            return Ok(update);
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        loop {
            self.backoff.pause().await;
            match self.source.subscribe(Some(&self.cursor)).await {
                Err(error) if error.is_transient() => {}
                subscribed => return subscribed.map(|(_, blocks)| self.blocks = blocks),
            }
        }
    }
}
