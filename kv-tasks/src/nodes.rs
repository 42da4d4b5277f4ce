//! Single `kv_storage` and `kv_storage_trigger` tasks, as `kv serve` runs them for n8n's nodes.
//!
//! Fields are plain values here. Nothing is a template, and no field names a store or a file.
//! Each call names its n8n deployment, whose Instance and Execution scopes are its own.

use crate::Data;
use crate::fields::{Fields, Planned, so_far};
use crate::json::{Json, json};
use crate::kinds::kv_storage::{self, Action, Operation};
use crate::kinds::{Kind, trigger};
use crate::limits::MAX_JSON_DEPTH;
use crate::task::Task;
use crate::variables::Variables;
use crate::view::{Deployment, View, in_written_order};
use futures::future::{Either, select};
use kv_core::{Cursor, Error, Event, Result, ScopeKind, Store};
use kv_events::Checkpoint;
use serde_json::Value;
use serde_json::value::RawValue;
use std::fmt;
use std::pin::pin;

/// A task's fields by name. Null is the same as leaving one out.
pub type Parameters = Vec<(&'static str, Value)>;

/// One operation of the KV Storage node.
pub struct Storage {
    operation: Operation,
    stores_values: bool,
    view: View,
}

impl Storage {
    /// Checks the fields of a `kv_storage` task. `val` is apart so that it is stored as written.
    pub fn new(deployment: &str, parameters: Parameters, val: Option<&RawValue>) -> Result<Self> {
        let deployment = named(deployment)?;
        let mut fields = given(parameters);
        if let Some(val) = val {
            fields.push(("val", checked_val(val.get())?));
        }
        if scope_kind(&fields)?.is_none() {
            set_scope(&mut fields, deployment.all.id());
        }
        let task = Task::alone(Kind::KvStorage, fields);
        let stores_values = kv_storage::stores_values(&Fields::new(&task, &Variables::none()));
        let operation = match plan(&task, kv_storage::plan)? {
            Operation::InScope(scope, action) => {
                Operation::InScope(deployment.locate(scope)?, action)
            }
            everywhere => everywhere,
        };
        Ok(Self {
            operation,
            stores_values,
            view: View::Nodes(deployment),
        })
    }

    /// Whether it needs the bucket to exist.
    pub fn stores_values(&self) -> bool {
        self.stores_values
    }

    /// Whether it needs the right to write.
    pub fn writes(&self) -> bool {
        self.stores_values || matches!(self.operation, Operation::InScope(_, Action::Delete { .. }))
    }

    /// Runs it once, and gives the node's output.
    pub async fn run(&self, store: &Store) -> Result<Data> {
        self.operation.run(store, &self.view).await.map(Data)
    }
}

/// What a KV Storage Trigger node listens to.
pub struct Changes {
    source: trigger::Source,
    view: View,
}

impl Changes {
    /// Checks the fields of a `kv_storage_trigger` task.
    pub fn new(deployment: &str, parameters: Parameters) -> Result<Self> {
        let deployment = named(deployment)?;
        let mut fields = given(parameters);
        if scope_kind(&fields)? == Some(ScopeKind::Instance) {
            set_scope(&mut fields, deployment.instance.id());
        }
        Ok(Self {
            source: plan(&Task::alone(Kind::Trigger, fields), trigger::plan)?,
            view: View::Nodes(deployment),
        })
    }

    /// Waits for the next write or transaction, and gives `{events: [{id, data}], cursor}`. Once
    /// `patience` resolves, there are no events. An event has the same `id` whenever it comes.
    ///
    /// `after` is the `cursor` of an earlier reply, and says that its events have been handled: it
    /// moves the checkpoint, if there is one. Without either, events count from now.
    pub async fn next(
        &self,
        store: &Store,
        after: Option<&Cursor>,
        patience: impl Future,
    ) -> Result<Data> {
        if let (Some(name), Some(handled)) = (&self.source.checkpoint, after) {
            let checkpoint = Checkpoint::new(store, name)?;
            checkpoint.save_for(&self.source.filter, handled).await?;
        }
        let mut events = self.source.subscribe(store, after).await?;
        let mut commit = match select(pin!(events.recv()), pin!(patience)).await {
            Either::Left((first, _)) => vec![first?],
            Either::Right(_) => Vec::new(),
        };
        while commit.last().is_some_and(|event| !event.ends_commit()) {
            commit.push(events.recv().await?);
        }
        let reply = json!({"cursor": events.cursor()});
        events.close().await;
        let described = commit.iter().map(|event| self.describe(event));
        Ok(Data(reply.with("events", Json::from_iter(described))))
    }

    fn describe(&self, event: &Event) -> Json {
        let (revision, time) = (event.revision(), event.time().as_millis());
        let (kind, scope, key) = (event.kind().as_str(), event.scope(), event.key());
        let id = format!("{revision} {time} {kind} {scope} {key}");
        json!({"id": id}).with("data", trigger::data(event, &self.view))
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").finish_non_exhaustive()
    }
}

type Given = Vec<(&'static str, Json)>;

fn named(deployment: &str) -> Result<Deployment> {
    Deployment::named(deployment).map_err(|error| error.context("instance"))
}

fn given(parameters: Parameters) -> Given {
    let set = parameters.into_iter().filter(|(_, value)| !value.is_null());
    set.map(|(name, value)| (name, value.into())).collect()
}

fn checked_val(text: &str) -> Result<Json> {
    let json = Json::parse(text).map_err(|_| {
        Error::invalid(format!(
            "val: has half of a \\u pair, or more than {MAX_JSON_DEPTH} levels of nesting"
        ))
    })?;
    Ok(in_written_order(json, text))
}

/// `None` stands for `ALL`.
fn scope_kind(fields: &Given) -> Result<Option<ScopeKind>> {
    match fields.iter().find(|(name, _)| *name == "scope") {
        Some((_, scope)) => kv_storage::scope_kind(scope).map_err(|error| error.context("scope")),
        None => Ok(Some(ScopeKind::Workflow)),
    }
}

fn set_scope(fields: &mut Given, instance: Option<&str>) {
    fields.retain(|(name, _)| !["scope", "specifier"].contains(name));
    fields.push(("scope", "INSTANCE".into()));
    fields.extend(instance.map(|id| ("specifier", id.into())));
}

/// No run is there to lend its ids, which are all that a literal task can lack.
fn plan<T>(task: &Task, plan: fn(&Fields<'_>) -> Planned<T>) -> Result<T> {
    let planned = so_far(plan(&Fields::new(task, &Variables::none())))?;
    planned
        .ok_or_else(|| Error::invalid("specifier: is required: the workflow's or execution's id"))
}
