//! The parts of a request as types, with errors in our shape.

use crate::refusal::{Answer, Refusal};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use kv_core::Scope;
use kv_http::wire;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use std::fmt::Display;
use utoipa::IntoParams;

/// The body, which the gate has read and bounded.
pub(crate) struct Raw(pub(crate) Bytes);

impl<S: Sync> FromRequest<S> for Raw {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        bytes.map(Self).map_err(|cause| bad("body", cause))
    }
}

/// A JSON object. A request's `Content-Type` does not matter, since `curl -d` sends another.
pub(crate) struct Json<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let Raw(bytes) = Raw::from_request(request, state).await?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(Refusal::invalid("the body must be a JSON object, in UTF-8"));
        }
        serde_json::from_slice(json).map(Self).map_err(|cause| {
            // Only a request that has failed pays for finding the field.
            let mut again = serde_json::Deserializer::from_slice(json);
            match serde_path_to_error::deserialize::<_, T>(&mut again) {
                Err(with_field) => bad("body", with_field),
                Ok(_) => bad("body", cause),
            }
        })
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

/// The query. The gate has refused any parameter that the route does not document.
pub(crate) struct Query<T>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query = parts.uri.query().unwrap_or_default().as_bytes();
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query));
        let parsed = serde_path_to_error::deserialize(pairs);
        parsed.map(Self).map_err(|cause| bad("query", cause))
    }
}

/// A parser quotes what it was given, which may be megabytes.
fn bad(part: &str, cause: impl Display) -> Refusal {
    const SHOWN_CHARACTERS: usize = 400;
    let mut cause = cause.to_string();
    if let Some((end, _)) = cause.char_indices().nth(SHOWN_CHARACTERS) {
        cause.replace_range(end.., "…");
    }
    Refusal::invalid(format!("bad {part}: {cause}"))
}

/// Reads a parameter that is `true`, `false`, `1` or `0`.
pub(crate) fn switch<'de, D: Deserializer<'de>>(source: D) -> Result<bool, D::Error> {
    match String::deserialize(source)?.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(serde::de::Error::custom("it is true or false")),
    }
}

/// The parameter `scope`.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InScope {
    /// `cluster` (the default), `workflow:ID`, `execution:ID`, `instance:ID` or `namespace:NAME`.
    #[param(example = "workflow:orders")]
    pub(crate) scope: Option<String>,
}

impl InScope {
    pub(crate) fn scope(&self) -> kv_core::Result<Scope> {
        (self.scope.as_deref()).map_or_else(|| Ok(Scope::cluster()), wire::scope)
    }
}
