//! How scopes and values look to a flow, and to the nodes of an n8n deployment.

use crate::convert::stored_text;
use crate::json::{Json, json};
use crate::limits::MAX_NODE_LISTING_BYTES;
use kv_core::{Error, Result, Scope, ScopeKind, Value};

/// Who reads an output.
pub(crate) enum View {
    Flow,
    Nodes(Deployment),
}

/// The scopes of one n8n, among others that may share the bucket.
pub(crate) struct Deployment {
    pub(crate) instance: Scope,
    /// Where the scope `ALL` is stored. The original node treats it as one more scope.
    pub(crate) all: Scope,
    /// Ends the id of each execution's scope, since every n8n numbers its executions from 1.
    execution_suffix: String,
}

impl Deployment {
    pub(crate) fn named(name: &str) -> Result<Self> {
        Ok(Self {
            instance: Scope::instance_named(name)?,
            all: Scope::instance_named(format!("{name}/all"))?,
            execution_suffix: format!("@{name}"),
        })
    }

    /// The scope in the store for one that a node names.
    pub(crate) fn locate(&self, scope: Scope) -> Result<Scope> {
        match (scope.kind(), scope.id()) {
            (ScopeKind::Instance, None) => Ok(self.instance.clone()),
            (ScopeKind::Execution, Some(id)) => {
                Scope::execution(format!("{id}{}", self.execution_suffix))
            }
            _ => Ok(scope),
        }
    }
}

impl View {
    /// A scope's kind and specifier.
    pub(crate) fn names<'a>(&self, scope: &'a Scope) -> (String, &'a str) {
        let kind = scope.kind().as_str().to_uppercase();
        let id = scope.id().unwrap_or("");
        match self {
            Self::Nodes(own) if *scope == own.instance => (kind, "N8N"),
            Self::Nodes(own) if *scope == own.all => ("ALL".into(), ""),
            Self::Nodes(own) if scope.kind() == ScopeKind::Execution => {
                (kind, id.strip_suffix(&own.execution_suffix).unwrap_or(id))
            }
            _ => (kind, id),
        }
    }

    pub(crate) fn describe(&self, scope: &Scope) -> Json {
        let (scope, specifier) = self.names(scope);
        json!({"scope": scope, "specifier": specifier})
    }

    /// Stored text that is not JSON reads as a string.
    pub(crate) fn value(&self, key: &str, value: &Value) -> Result<Json> {
        let text = stored_text(key, value)?;
        let Ok(json) = Json::parse(text) else {
            return Ok(text.into());
        };
        Ok(match self {
            Self::Flow => json,
            Self::Nodes(_) => match with_long_numbers_as_text(&json) {
                safe if safe == json => in_written_order(json, text),
                safe => safe,
            },
        })
    }

    /// A server holds a node's listing in memory, so that has a bound.
    pub(crate) fn check_listing(&self, bytes: usize) -> Result<()> {
        if matches!(self, Self::Flow) || bytes <= MAX_NODE_LISTING_BYTES {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the listing is past the limit of {} MiB: get single keys, or use `kv list`",
            MAX_NODE_LISTING_BYTES >> 20
        )))
    }
}

/// `json`, as parsed from `text`. In n8n the order of members is that of a table's columns.
pub(crate) fn in_written_order(json: Json, text: &str) -> Json {
    match json {
        Json::Array(_) | Json::Object(_) => Json::Verbatim(text.into()),
        scalar => scalar,
    }
}

/// JavaScript would round them.
fn with_long_numbers_as_text(json: &Json) -> Json {
    match json {
        Json::Number(number) if !number.survives_as_double() => number.to_string().into(),
        Json::Array(items) => items.iter().map(with_long_numbers_as_text).collect(),
        Json::Object(members) => Json::object(
            (members.iter()).map(|(name, it)| (name.clone(), with_long_numbers_as_text(it))),
        ),
        other => other.clone(),
    }
}
