//! `kv_storage_trigger`: starts an execution for each change.

use super::kv_storage::scope_kind;
use crate::convert::{self, choice, comma_list};
use crate::fields::{AnyField, Field, Fields, Planned};
use crate::json::{Json, json};
use crate::task::Task;
use crate::view::View;
use base64::prelude::{BASE64_STANDARD, Engine};
use kv_core::{
    Cursor, Error, ErrorKind, Event, EventKind, Filter, Result, Scope, ScopeKind, ScopeSet, Store,
    Value,
};
use kv_events::{Events, Trigger};

const SCOPE: Field<Option<ScopeKind>> = Field::new("scope", scope_kind);
const EVENT_TYPE: Field<Vec<EventKind>> = Field::new("eventType", event_kinds).alias("event_type");
const SPECIFIER: Field<Vec<String>> = Field::new("specifier", comma_list).text_levels(2);
const KEY_PREFIX: Field<String> = Field::new("keyPrefix", convert::text).alias("key_prefix");
const CHECKPOINT: Field<String> = Field::new("checkpoint", |value| {
    convert::not_blank(value).and_then(|_| convert::key(value))
});
const ON_ERROR: Field<OnError> = Field::new("on_error", |value| {
    choice(
        "on_error",
        value,
        &[("fail", OnError::Fail), ("skip", OnError::Skip)],
    )
})
.alias("onError");

pub(super) const FIELDS: &[&dyn AnyField] = &[
    &SCOPE,
    &EVENT_TYPE,
    &SPECIFIER,
    &KEY_PREFIX,
    &CHECKPOINT,
    &ON_ERROR,
];

pub(crate) struct Source {
    pub(crate) filter: Filter,
    pub(crate) checkpoint: Option<String>,
    pub(crate) on_error: OnError,
}

/// What follows an execution that [would fail again](would_fail_again).
#[derive(Clone, Copy)]
pub(crate) enum OnError {
    Fail,
    Skip,
}

/// Whether an execution failed over its data. A store that is down or full is no reason to skip
/// events, since every one would be lost.
pub(crate) fn would_fail_again(error: &Error) -> bool {
    use ErrorKind::{Decode, InvalidInput, NotAnInteger, Overflow};
    matches!(
        error.kind(),
        InvalidInput | NotAnInteger | Overflow | Decode
    )
}

fn event_kinds(value: &Json) -> Result<Vec<EventKind>> {
    const TYPES: [(&str, &[EventKind]); 6] = [
        ("ANY", &EventKind::ALL),
        ("added", &[EventKind::Added]),
        ("updated", &[EventKind::Updated]),
        ("edited", &[EventKind::Updated]),
        ("deleted", &[EventKind::Deleted, EventKind::Expired]),
        ("expired", &[EventKind::Expired]),
    ];
    let mut kinds = Vec::new();
    for name in comma_list(value)? {
        kinds.extend(choice("event type", &Json::from(name), &TYPES)?);
    }
    match kinds.is_empty() {
        true => Err(Error::invalid("names no type of event")),
        false => Ok(kinds),
    }
}

pub(crate) fn plan(fields: &Fields<'_>) -> Planned<Source> {
    let kind = fields.get(&SCOPE)?.unwrap_or(Some(ScopeKind::Workflow));
    let ids = fields.get(&SPECIFIER)?.unwrap_or_default();
    let scopes = match (kind, ids.is_empty()) {
        (None, true) => ScopeSet::all(),
        (None, false) => return Err(fields.fault(&SPECIFIER, "the scope ALL takes none")),
        (Some(ScopeKind::Workflow), true) => {
            let message = "is required for the scope WORKFLOW: list the workflow ids";
            return Err(fields.fault(&SPECIFIER, message));
        }
        (Some(ScopeKind::Instance), true) => Scope::instance().into(),
        (Some(kind), true) => kind.into(),
        (Some(kind), false) => {
            let scopes: Result<_> = ids.iter().map(|id| Scope::new(kind, id)).collect();
            scopes.map_err(|error| fields.blame(&SPECIFIER, error))?
        }
    };
    let kinds = fields.get(&EVENT_TYPE)?.unwrap_or(EventKind::ALL.into());
    let prefix = fields.get(&KEY_PREFIX)?.unwrap_or_default();
    Ok(Source {
        filter: Filter::new(scopes).prefix(prefix).kinds(kinds),
        checkpoint: fields.get(&CHECKPOINT)?,
        on_error: fields.get(&ON_ERROR)?.unwrap_or(OnError::Fail),
    })
}

pub(crate) fn has_checkpoint(task: &Task) -> bool {
    task.given(CHECKPOINT.spec().name).is_some()
}

impl Source {
    pub(crate) async fn subscribe(&self, store: &Store, after: Option<&Cursor>) -> Result<Events> {
        let mut trigger = Trigger::new(store, self.filter.clone());
        if let Some(cursor) = after {
            trigger = trigger.after(cursor.clone());
        }
        if let Some(name) = &self.checkpoint {
            trigger = trigger.checkpoint(name);
        }
        // Its one write, which takes the checkpoint over, does no harm if it is repeated.
        trigger
            .subscribe()
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::OutcomeUnknown => Error::new(ErrorKind::Unavailable, error.to_string()),
                _ => error,
            })
    }
}

/// The trigger's output for an event.
pub(crate) fn data(event: &Event, view: &View) -> Json {
    let mut data = view.describe(event.scope()).overlaid(&json!({
        "key": event.key(),
        "timestamp": event.time().as_millis(),
        "expiresAt": event.expires_at().map_or(-1, |at| i128::from(at.as_millis())),
        "eventType": event.kind().as_str(),
    }));
    if event.kind() == EventKind::Expired {
        data = data.overlaid(&json!({"eventType": "deleted", "reason": "expired"}));
    }
    let old = event.old_value().known();
    data = with_value(&data, "val", event.value().or(old), view);
    if event.kind() == EventKind::Updated && old.is_some() {
        data = with_value(&data, "oldVal", old, view);
    }
    data
}

/// What `event.meta` holds for an event.
pub(crate) fn meta(event: &Event) -> Json {
    json!({"revision": event.revision(), "cursor": event.cursor()})
}

/// Bytes that are not text are no error here, since one such value would block a checkpoint.
fn with_value(data: &Json, name: &str, value: Option<&Value>, view: &View) -> Json {
    let data = data.with(name, Json::Null);
    match value.map(|value| view.value(name, value).map_err(|_| value)) {
        Some(Ok(json)) => data.with(name, json),
        Some(Err(bytes)) => data.with(&format!("{name}Base64"), BASE64_STANDARD.encode(bytes)),
        None => data,
    }
}
