//! Errors as replies.

use crate::extract::Json;
use axum::http::header::{ETAG, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use kv_core::{Error, ErrorKind};
use kv_http::wire::Failed;

/// What a handler gives.
pub(crate) type Answer<T = Response> = Result<T, Refusal>;

/// An error, and the status that it is sent with.
#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    pub(crate) error: Error,
    /// The current revision, after a condition has failed.
    pub(crate) etag: Option<HeaderValue>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, kind: ErrorKind, message: impl Into<String>) -> Self {
        let error = Error::new(kind, message);
        Self {
            status,
            ..error.into()
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Error::invalid(message).into()
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::InvalidInput,
            message,
        )
    }

    pub(crate) fn not_found(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::NotFound, message).into()
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Error::new(ErrorKind::Unavailable, message).into()
    }

    pub(crate) fn stopping() -> Self {
        Self::unavailable("the server is stopping")
    }

    /// The reply, with the message as it is.
    pub(crate) fn send(self) -> Response {
        let mut response = (self.status, Json(Failed::from(&self.error))).into_response();
        let header = match self.status {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => self.etag.map(|etag| (ETAG, etag)),
        };
        response.headers_mut().extend(header);
        response
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            InvalidInput | NotAnInteger | Overflow | Decode => StatusCode::BAD_REQUEST,
            PermissionDenied | ReadOnly => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            Conflict | Superseded => StatusCode::CONFLICT,
            Lagged => StatusCode::GONE,
            Unsupported => StatusCode::UNPROCESSABLE_ENTITY,
            Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
            Full => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self {
            status,
            error,
            etag: None,
        }
    }
}

/// Only the gate writes the body, so that no route can forget to conceal the store's place.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = self.status.into_response();
        response.extensions_mut().insert(self);
        response
    }
}
