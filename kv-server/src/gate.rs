//! What every request passes through: the token, the bounds, the log and the metrics.

use crate::budget::SMALL;
use crate::call::{Call, unauthorized};
use crate::limits::{BODY_BYTES, STOP_GRACE};
use crate::meter;
use crate::refusal::{Answer, Refusal};
use crate::server::Shared;
use crate::tokens::{Grant, Right};
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures::TryStreamExt;
use kv_core::{Bucket, Error, ErrorKind, quote};
use kv_http::protocol::{MAY_FORGET_LOCKS_HEADER, STORE_ID_HEADER};
use metrics::Label;
use percent_encoding::percent_decode_str;
use std::sync::Arc;
use std::time::Instant;
use tokio::time::sleep;

/// The gate of one route.
pub(crate) struct Gate {
    pub(crate) shared: Arc<Shared>,
    /// The method and the path's pattern. Logs and metrics never have the path, which has the key.
    pub(crate) route: Label,
    /// `None` if it takes no token.
    pub(crate) right: Option<Right>,
    pub(crate) parameters: Vec<String>,
}

pub(crate) async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (started, _in_flight) = (Instant::now(), gate.shared.in_flight.token());
    let (mut parts, body) = request.into_parts();
    let (call, answer) = match gate.admit(&mut parts).await {
        Ok(call) => {
            let answer = gate.run(call.as_ref(), parts, body, next).await;
            (call, answer)
        }
        Err(refusal) => (None, Err(refusal)),
    };
    let answer = answer.map_err(|refusal| Refusal {
        error: gate.shared.concealed(&refusal.error),
        ..refusal
    });
    gate.record(call.as_ref(), &answer, started);
    let mut response = answer.unwrap_or_else(Refusal::send);
    let headers = response.headers_mut();
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Some(handle) = call.and_then(|call| call.handle())
        && let Ok(id) = HeaderValue::try_from(handle.store.id().to_string())
    {
        headers.insert(HeaderName::from_static(STORE_ID_HEADER), id);
        if handle.store.backend().may_forget_locks() {
            headers.insert(MAY_FORGET_LOCKS_HEADER, HeaderValue::from_static("true"));
        }
    }
    response
}

impl Gate {
    async fn admit(&self, parts: &mut Parts) -> Answer<Option<Call>> {
        let Some(right) = self.right else {
            return Ok(None);
        };
        let grant = self.grant(&parts.headers)?;
        let captures = RawPathParams::from_request_parts(parts, &()).await;
        let captures = captures.map_err(|_| Refusal::invalid("the path is not UTF-8"))?;
        let (mut bucket, mut tail) = (None, "");
        for (name, text) in &captures {
            match name {
                "bucket" => bucket = Some(text),
                _ => tail = text,
            }
        }
        let bucket = bucket.map(Bucket::new).transpose()?;
        let call = Call::new(self.shared.clone(), grant, bucket, tail.to_owned())?;
        call.require(right)?;
        self.check_query(parts.uri.query().unwrap_or_default())?;
        parts.extensions.insert(call.clone());
        Ok(Some(call))
    }

    fn grant(&self, headers: &HeaderMap) -> Answer<Arc<Grant>> {
        const SCHEME: &[u8] = b"bearer ";
        let header = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        let (_, token) = (header.and_then(|it| it.split_at_checked(SCHEME.len())))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))
            .ok_or_else(|| unauthorized("send a token, as `Authorization: Bearer TOKEN`"))?;
        let grant = self
            .shared
            .tokens
            .borrow()
            .find(token.trim_ascii())
            .cloned();
        grant.ok_or_else(|| unauthorized("the token is not one of this server's"))
    }

    fn check_query(&self, query: &str) -> Answer<()> {
        // The parser would replace such bytes, and so name another scope or key.
        if percent_decode_str(query).decode_utf8().is_err() {
            return Err(Refusal::invalid("the query is not UTF-8"));
        }
        let mut names = form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name);
        let Some(unknown) = names.find(|name| !self.parameters.iter().any(|it| it == name)) else {
            return Ok(());
        };
        let known = match &self.parameters[..] {
            [] => "none".to_owned(),
            known => known.join(", "),
        };
        let message = format!(
            "unknown parameter {}; the route takes: {known}",
            quote(&unknown)
        );
        Err(Refusal::invalid(message))
    }

    async fn run(&self, call: Option<&Call>, parts: Parts, body: Body, next: Next) -> Answer {
        if self.shared.stop.is_cancelled() {
            return Err(Refusal::stopping());
        }
        // Nobody without a token gets to fill the budget.
        let body = match call {
            Some(call) if !body.is_end_stream() => self.receive(body, call).await?,
            _ => Bytes::new(),
        };
        let mut response = next.run(Request::from_parts(parts, body.into())).await;
        match response.extensions_mut().remove::<Refusal>() {
            Some(refusal) => {
                if let Some(handle) = call.and_then(Call::handle) {
                    self.shared.buckets.review(&handle, &refusal.error).await;
                }
                Err(refusal)
            }
            None => self.charge(response, call).await,
        }
    }

    async fn receive(&self, body: Body, call: &Call) -> Answer<Bytes> {
        let patience = self.shared.limits.client_timeout;
        let stopped = async {
            self.shared.stop.cancelled().await;
            sleep(STOP_GRACE).await;
        };
        let too_slow = async {
            sleep(patience).await;
            let message = format!("the body did not arrive within {patience:?}");
            Refusal::new(StatusCode::REQUEST_TIMEOUT, ErrorKind::Unavailable, message)
        };
        tokio::select! {
            biased;
            whole = self.read(body, call) => whole,
            () = stopped => Err(Refusal::stopping()),
            refusal = too_slow => Err(refusal),
        }
    }

    /// The budget is charged for what has come, and not for what a header promises.
    async fn read(&self, body: Body, call: &Call) -> Answer<Bytes> {
        let too_large = || Refusal::too_large(format!("a body has at most {BODY_BYTES} bytes"));
        if body.size_hint().lower() > BODY_BYTES as u64 {
            return Err(too_large());
        }
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        let mut paid = SMALL;
        let cut_off = |_| Refusal::invalid("the body is cut off or badly framed");
        while let Some(chunk) = chunks.try_next().await.map_err(cut_off)? {
            let length = bytes.len() + chunk.len();
            if length > BODY_BYTES {
                return Err(too_large());
            }
            if length > paid {
                call.keep(self.shared.budget.try_take(length - paid + SMALL)?);
                paid = length + SMALL;
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    /// Makes a large reply count against the budget until the client has read it.
    async fn charge(&self, response: Response, call: Option<&Call>) -> Answer {
        let size = response.body().size_hint().exact().unwrap_or(0) as usize;
        let Some(call) = call.filter(|_| size > SMALL) else {
            return Ok(response);
        };
        let room = self.shared.budget.try_take(size).map_err(|refusal| {
            if !call.may_have_written() {
                return refusal;
            }
            let message = "there was no room for the reply; the write may have been applied";
            Error::new(ErrorKind::OutcomeUnknown, message).into()
        })?;
        let (parts, body) = response.into_parts();
        let bytes = to_bytes(body, size).await;
        let bytes = bytes.map_err(|cause| Error::new(ErrorKind::Other, cause.to_string()))?;
        Ok(Response::from_parts(parts, room.hold(bytes).into()))
    }

    fn record(&self, call: Option<&Call>, answer: &Answer, started: Instant) {
        let status = answer
            .as_ref()
            .map_or_else(|it| it.status, Response::status);
        let time = started.elapsed();
        meter::request(&self.route, status, time);
        // A message about bad input quotes it, and so is for the client alone.
        let failure = answer.as_ref().err().filter(|_| status.is_server_error());
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    target: "kv_server",
                    route = self.route.value(),
                    status = status.as_u16(),
                    bucket = call.map(|call| call.bucket().as_str()),
                    caller = call.map(|call| call.grant().name.as_str()),
                    ?time,
                    cause = failure.map(|it| it.error.to_string()),
                )
            };
        }
        match status {
            _ if failure.is_some() => log!(warn),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => log!(info),
            _ => log!(debug),
        }
    }
}
