//! The operations of n8n's KV Storage node and its trigger. No field is a template.

use super::prelude::*;
use crate::limits::LISTING_BYTES;
use crate::slow::{wait_of, waiting};
use kv_core::{Cursor, Error, ErrorKind};
use kv_tasks::Data;
use kv_tasks::nodes::{Changes, Storage};
use serde::Deserializer;
use serde_json::value::RawValue;
use wire::{GivenDuration, GivenInteger};

pub(super) fn add(routes: Routes) -> Routes {
    (routes.add(Right::Read, routes!(run_storage_task))).add(Right::Read, routes!(await_changes))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StorageTask {
    /// The caller's deployment, which has its own `INSTANCE` and `EXECUTION` scopes.
    instance: String,
    /// The default is `getValue`.
    #[schema(example = "incrementValue")]
    operation: Option<String>,
    /// `WORKFLOW` (the default), `EXECUTION`, `INSTANCE` or `CLUSTER`.
    #[schema(example = "CLUSTER")]
    scope: Option<String>,
    /// The workflow's or execution's id.
    specifier: Option<String>,
    key: Option<String>,
    /// Any JSON. It is stored as it is written.
    #[serde(default, deserialize_with = "even_null")]
    #[schema(value_type = Option<serde_json::Value>)]
    val: Option<Box<RawValue>>,
    /// Whether a write expires. The default is true.
    expire: Option<bool>,
    /// The default is 60 s.
    ttl: Option<GivenDuration>,
    /// The step of `incrementValue`. The default is 1.
    by: Option<GivenInteger>,
    /// How many calls `rateLimit` admits in one `window`.
    #[schema(minimum = 1)]
    limit: Option<u32>,
    window: Option<GivenDuration>,
}

fn even_null<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(source).map(Some)
}

/// Run a `kv_storage` task
///
/// An operation that writes takes the access `write`. A number that JavaScript would round is a
/// string in the output.
#[utoipa::path(post, path = "/v1/{bucket}/tasks/kv_storage", request_body = StorageTask,
    responses((status = 200, description = "The task's output", body = Object)),
)]
async fn run_storage_task(
    call: Call,
    Json(task): Json<StorageTask>,
) -> Answer<Json<Box<RawValue>>> {
    let by = task.by.map(|by| by.get::<i64>()).transpose()?;
    let fields = vec![
        ("operation", task.operation.into()),
        ("scope", task.scope.into()),
        ("specifier", task.specifier.into()),
        ("key", task.key.into()),
        ("expire", task.expire.into()),
        ("ttl", duration_text("ttl", task.ttl)?.into()),
        ("by", by.into()),
        ("limit", task.limit.into()),
        ("window", duration_text("window", task.window)?.into()),
    ];
    let storage = Storage::new(&task.instance, fields, task.val.as_deref())?;
    if !storage.writes() {
        call.reserve(2 * LISTING_BYTES).await?;
    }
    let store = call.store_to_commit(storage.writes(), storage.stores_values());
    Ok(Json(exactly(&Box::pin(storage.run(&store.await?)).await?)?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TriggerTask {
    /// The caller's deployment, which has its own `INSTANCE` and `EXECUTION` scopes.
    instance: String,
    /// `WORKFLOW` (the default), `EXECUTION`, `INSTANCE`, `CLUSTER` or `ALL`.
    #[schema(example = "CLUSTER")]
    scope: Option<String>,
    /// The workflows' ids, with commas between.
    specifier: Option<String>,
    /// Of `added`, `updated`, `deleted` and `expired`. The default is all.
    event_type: Option<Vec<String>>,
    key_prefix: Option<String>,
    /// A name under which the store keeps the place. It takes the access `write`.
    checkpoint: Option<String>,
    /// The `cursor` of a reply whose events have been handled. It moves the checkpoint.
    after: Option<String>,
    /// How long to wait for an event, at most a day. The default is not at all.
    wait: Option<GivenDuration>,
}

/// Wait for the next change, as a `kv_storage_trigger` task
///
/// The reply is `{events: [{id, data}], cursor}`, with the events of one transaction, or none at
/// the end of the wait. A wait of over 10 s has the status 200 early, and so may end in an error.
#[utoipa::path(post, path = "/v1/{bucket}/tasks/kv_storage_trigger", request_body = TriggerTask,
    responses((status = 200, description = "The events, and the place after them", body = Object)),
)]
async fn await_changes(call: Call, Json(task): Json<TriggerTask>) -> Answer {
    let wait = wait_of(task.wait.as_ref())?;
    let after: Option<Cursor> = task.after.as_deref().map(str::parse).transpose()?;
    let creates = task.checkpoint.is_some() || call.may(Right::Write);
    let fields = vec![
        ("scope", task.scope.into()),
        ("specifier", task.specifier.into()),
        ("eventType", task.event_type.into()),
        ("keyPrefix", task.key_prefix.into()),
        ("checkpoint", task.checkpoint.into()),
    ];
    let changes = Changes::new(&task.instance, fields)?;
    let place = call.shared().streams.take()?;
    let store = match creates {
        true => call.store_to_write().await?,
        false => call.store_that_exists().await?,
    };
    let next = async move {
        let deadline = tokio::time::sleep(wait);
        exactly(&changes.next(&store, after.as_ref(), deadline).await?)
    };
    waiting(call, place, next).await
}

fn duration_text(field: &str, given: Option<GivenDuration>) -> Answer<Option<String>> {
    let duration = given.map(|it| it.get()).transpose();
    let duration = duration.map_err(|error| error.context(field))?;
    Ok(duration.map(|it| format!("{}s {}ns", it.as_secs(), it.subsec_nanos())))
}

/// A `serde_json::Value` would sort the members of a stored map.
fn exactly(output: &Data) -> Answer<Box<RawValue>> {
    let json = RawValue::from_string(output.to_string());
    Ok(json.map_err(|cause| Error::new(ErrorKind::Other, cause.to_string()))?)
}
