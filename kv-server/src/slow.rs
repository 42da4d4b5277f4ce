//! JSON replies that are slow to come.

use crate::call::Call;
use crate::extract::Json;
use crate::limits::LONGEST_WAIT;
use crate::refusal::{Answer, Refusal};
use crate::stream::{json, unbuffered};
use axum::response::IntoResponse;
use futures::{FutureExt, StreamExt, stream};
use kv_http::wire::{Failed, GivenDuration};
use serde::Serialize;
use std::time::Duration;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

/// How long a request's field `wait` asks for.
pub(crate) fn wait_of(given: Option<&GivenDuration>) -> Answer<Duration> {
    match given.map_or(Ok(Duration::ZERO), GivenDuration::get)? {
        wait if wait > LONGEST_WAIT => Err(Refusal::invalid("a wait is at most 24h")),
        wait => Ok(wait),
    }
}

/// Like [`patiently`], for a wait, which keeps `place` and ends early if the call is dismissed.
pub(crate) async fn waiting<T: Serialize + Send + 'static>(
    call: Call,
    place: OwnedSemaphorePermit,
    wait: impl Future<Output = Answer<T>> + Send + 'static,
) -> Answer {
    let (waiter, wait) = (call.clone(), wait.boxed());
    let work = async move {
        let _place = place;
        tokio::select! {
            biased;
            refusal = waiter.dismissed() => Err(refusal),
            answer = wait => answer,
        }
    };
    patiently(call, work).await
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
        let Ok(answer) = timeout(heartbeat, &mut work).await else {
            return Some(("\n".into(), Some((work, call, in_flight))));
        };
        let shared = call.shared();
        let reply = answer.and_then(|it| shared.budget.try_hold(json(Vec::new(), &it).into()));
        let failed = |it: Refusal| json(Vec::new(), &Failed::from(&shared.concealed(&it.error)));
        Some((reply.unwrap_or_else(|it| failed(it).into()), None))
    });
    Ok(unbuffered(
        "application/json",
        stream::iter(["\n".into()]).chain(rest),
    ))
}
