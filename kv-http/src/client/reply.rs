//! Reads a reply, which may be a proxy's and not the server's.

use crate::protocol::NO_ROUTE;
use crate::wire::Failed;
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kv_core::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, timeout, timeout_at};

/// A server that is silent for this long is gone, since it sends something every ten seconds.
pub(super) const SILENCE: Duration = Duration::from_secs(25);
/// Room for a transaction that reads a hundred of the largest values.
const MOST_BYTES: usize = 256 << 20;

/// Whether a request that got no answer may have changed anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Risk {
    Read,
    Write,
}

impl Risk {
    pub(super) fn unanswered(self, cause: impl Display) -> Error {
        match self {
            Self::Read => Error::new(ErrorKind::Unavailable, cause.to_string()),
            Self::Write => Error::new(
                ErrorKind::OutcomeUnknown,
                format!("{cause}; the write may or may not have been applied"),
            ),
        }
    }

    /// The error for a reply that says all is well, and cannot be understood.
    pub(super) fn garbled(self) -> Error {
        let cause = "its reply is not one of `kv serve`: check the URL";
        match self {
            Self::Read => Error::new(ErrorKind::Unsupported, cause),
            Self::Write => self.unanswered(cause),
        }
    }
}

pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |cause| cause.source());
    causes.last().unwrap_or(error).to_string()
}

/// The body's pieces, for as long as each comes within `silence`.
pub(super) fn chunks(body: Incoming, silence: Duration) -> impl Stream<Item = Result<Bytes>> {
    stream::try_unfold(body, move |mut body| async move {
        let cause = match timeout(silence, body.frame()).await {
            Ok(Some(Ok(frame))) => return Ok(Some((frame.into_data().unwrap_or_default(), body))),
            Ok(None) => return Ok(None),
            Ok(Some(Err(error))) => root_cause(&error),
            Err(_) => format!("it was silent for {silence:?}"),
        };
        Err(Risk::Read.unanswered(cause))
    })
}

async fn whole(body: Incoming, deadline: Option<Instant>) -> Result<Vec<u8>> {
    let reading = async {
        let (mut chunks, mut bytes) = (pin!(chunks(body, SILENCE)), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            if bytes.len() + chunk.len() > MOST_BYTES {
                return Err(Risk::Read.unanswered("its reply is larger than 256 MiB"));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    match deadline {
        Some(deadline) => (timeout_at(deadline, reading).await)
            .unwrap_or_else(|_| Err(Risk::Read.unanswered("its reply did not end in time"))),
        None => reading.await,
    }
}

/// The body of a reply with the status 200. A slow request has that before it is known to fail.
pub(super) async fn json<T: DeserializeOwned>(
    body: Incoming,
    risk: Risk,
    deadline: Option<Instant>,
) -> Result<T> {
    let bytes = whole(body, deadline).await;
    let bytes = bytes.map_err(|error| risk.unanswered(error))?;
    serde_json::from_slice(&bytes).map_err(|_| failure(&bytes).unwrap_or_else(|| risk.garbled()))
}

pub(super) fn failure(json: &[u8]) -> Option<Error> {
    serde_json::from_slice::<Failed>(json).ok().map(Error::from)
}

/// The error that a reply with any other status stands for.
pub(super) async fn refusal(response: Response<Incoming>, risk: Risk, deadline: Instant) -> Error {
    let status = response.status();
    let body = whole(response.into_body(), Some(deadline)).await;
    if let Some(error) = body.ok().as_deref().and_then(failure) {
        return match error.to_string() == NO_ROUTE {
            // As `NotFound`, a wrong path would pass for a missing bucket, and so for an empty one.
            true => Error::new(
                ErrorKind::Unsupported,
                "no such route: check the URL's path",
            ),
            false => error,
        };
    }
    let cause = format!("a proxy or another program answered {status}");
    match status {
        // A proxy says so too after it has passed the request on.
        _ if status.is_server_error() => risk.unanswered(cause),
        StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => risk.unanswered(cause),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            Error::new(ErrorKind::PermissionDenied, cause)
        }
        StatusCode::PAYLOAD_TOO_LARGE => Error::invalid(format!("{cause}: raise its limit")),
        _ if status.is_success() => risk.garbled(),
        _ => Error::new(ErrorKind::Unsupported, format!("{cause}: check the URL")),
    }
}
