//! `kv_storage_trigger`: starts an execution for each change.

use super::kv_storage::{SCOPES, describe, stored_json};
use crate::convert::{self, choice, comma_list};
use crate::fields::{AnyField, Field, Fields, Planned};
use crate::task::Task;
use base64::prelude::{BASE64_STANDARD, Engine};
use kv_core::{
    Error, ErrorKind, Event, EventKind, Filter, Result, Scope, ScopeKind, ScopeSet, Store, Value,
};
use kv_events::{Events, Trigger};
use serde_json::{Value as Json, json};

const SCOPE: Field<Option<ScopeKind>> = Field::new("scope", scope_kind);
const EVENT_TYPE: Field<Vec<EventKind>> = Field::new("eventType", event_kinds).alias("event_type");
const SPECIFIER: Field<Vec<String>> = Field::new("specifier", comma_list).text_levels(2);
const CHECKPOINT: Field<String> = Field::new("checkpoint", |value| {
    convert::not_blank(value).and_then(|_| convert::key(value))
});

pub(super) const FIELDS: &[&dyn AnyField] = &[&SCOPE, &EVENT_TYPE, &SPECIFIER, &CHECKPOINT];

pub(crate) struct Source {
    filter: Filter,
    checkpoint: Option<String>,
}

/// `None` stands for `ALL`.
fn scope_kind(value: &Json) -> Result<Option<ScopeKind>> {
    let kinds = SCOPES.into_iter().map(|(name, kind)| (name, Some(kind)));
    choice(
        "scope",
        value,
        &Vec::from_iter(kinds.chain([("ALL", None)])),
    )
}

fn event_kinds(value: &Json) -> Result<Vec<EventKind>> {
    const TYPES: [(&str, &[EventKind]); 5] = [
        ("ANY", &EventKind::ALL),
        ("added", &[EventKind::Added]),
        ("updated", &[EventKind::Updated]),
        ("edited", &[EventKind::Updated]),
        ("deleted", &[EventKind::Deleted, EventKind::Expired]),
    ];
    let mut kinds = Vec::new();
    for name in comma_list(value)? {
        kinds.extend(choice("event type", &name.into(), &TYPES)?);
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
    Ok(Source {
        filter: Filter::new(scopes).kinds(kinds),
        checkpoint: fields.get(&CHECKPOINT)?,
    })
}

pub(crate) fn has_checkpoint(task: &Task) -> bool {
    task.given(CHECKPOINT.spec().name).is_some()
}

impl Source {
    pub(crate) async fn subscribe(&self, store: &Store) -> Result<Events> {
        let mut trigger = Trigger::new(store, self.filter.clone());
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
pub(crate) fn data(event: &Event) -> Json {
    let mut data = describe(event.scope());
    data["key"] = event.key().into();
    data["timestamp"] = event.time().as_millis().into();
    data["expiresAt"] = event
        .expires_at()
        .map_or(json!(-1), |at| at.as_millis().into());
    data["eventType"] = event.kind().as_str().into();
    if event.kind() == EventKind::Expired {
        data["eventType"] = EventKind::Deleted.as_str().into();
        data["reason"] = EventKind::Expired.as_str().into();
    }
    let old = event.old_value().known();
    add_value(&mut data, "val", event.value().or(old));
    if event.kind() == EventKind::Updated && old.is_some() {
        add_value(&mut data, "oldVal", old);
    }
    data
}

/// What `event.meta` holds for an event.
pub(crate) fn meta(event: &Event) -> Json {
    json!({"revision": event.revision(), "cursor": event.cursor()})
}

/// Bytes that are not text are no error here, since one such value would block a checkpoint.
fn add_value(data: &mut Json, name: &str, value: Option<&Value>) {
    data[name] = Json::Null;
    if let Some(value) = value {
        match stored_json(name, value) {
            Ok(json) => data[name] = json,
            Err(_) => data[format!("{name}Base64")] = BASE64_STANDARD.encode(value).into(),
        }
    }
}
