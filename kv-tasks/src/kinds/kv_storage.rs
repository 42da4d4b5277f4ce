//! `kv_storage`: JSON values in any scope.

use crate::convert::{self, choice, stored_text};
use crate::fields::{AnyField, Field, Fields, Planned};
use crate::limits::MAX_JSON_DEPTH;
use crate::variables::Root;
use kv_core::backend::parse_count;
use kv_core::{Error, ErrorKind, Result, Scope, ScopeKind, ScopeSet, ScopedStore, Store, Value};
use serde_json::{Map, Value as Json, json};
use std::time::Duration;

const OPERATION: Field<Verb> = Field::new("operation", verb);
const SCOPE: Field<ScopeKind> = Field::new("scope", |value| choice("scope", value, &SCOPES));
const SPECIFIER: Field<String> = Field::new("specifier", convert::text);
const KEY: Field<String> = Field::new("key", convert::key);
const VAL: Field<Json> = Field::new("val", val).text_levels(0);
const EXPIRE: Field<bool> = Field::new("expire", convert::flag);
const TTL: Field<Duration> = Field::new("ttl", convert::ttl);

pub(super) const FIELDS: &[&dyn AnyField] =
    &[&OPERATION, &SCOPE, &SPECIFIER, &KEY, &VAL, &EXPIRE, &TTL];

pub(super) const SCOPES: [(&str, ScopeKind); 4] = [
    ("EXECUTION", ScopeKind::Execution),
    ("WORKFLOW", ScopeKind::Workflow),
    ("INSTANCE", ScopeKind::Instance),
    ("CLUSTER", ScopeKind::Cluster),
];

const DEFAULT_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Verb {
    Set,
    Get,
    Increment,
    Delete,
    ListKeys,
    ListEntries,
    ListEverything,
}

pub(crate) enum Operation {
    InScope(Scope, Action),
    ListEverything,
}

pub(crate) enum Action {
    Set {
        key: String,
        val: Json,
        ttl: Option<Duration>,
    },
    Get {
        key: String,
    },
    Increment {
        key: String,
        ttl: Option<Duration>,
    },
    Delete {
        key: String,
    },
    ListKeys,
    ListEntries,
}

fn verb(value: &Json) -> Result<Verb> {
    let verbs = [
        ("setValue", Verb::Set),
        ("getValue", Verb::Get),
        ("incrementValue", Verb::Increment),
        ("deleteValue", Verb::Delete),
        ("listAllScopeKeys", Verb::ListKeys),
        ("listAllKeyValues", Verb::ListEntries),
        ("listAllKeyValuesInAllScopes", Verb::ListEverything),
    ];
    choice("operation", value, &verbs)
}

/// A value that nests more deeply would read back as a string.
fn val(value: &Json) -> Result<Json> {
    fn fits(value: &Json, levels: usize) -> bool {
        match value {
            Json::Array(items) => levels > 0 && items.iter().all(|it| fits(it, levels - 1)),
            Json::Object(map) => levels > 0 && map.values().all(|it| fits(it, levels - 1)),
            _ => true,
        }
    }
    let deep = || {
        Error::invalid(format!(
            "is past the limit of {MAX_JSON_DEPTH} levels of nesting"
        ))
    };
    fits(value, MAX_JSON_DEPTH)
        .then(|| value.clone())
        .ok_or_else(deep)
}

pub(super) fn plan(fields: &Fields<'_>) -> Planned<Operation> {
    let verb = fields.require(&OPERATION)?;
    fields.need(match verb {
        Verb::Set => &[&KEY, &VAL],
        Verb::Get | Verb::Increment | Verb::Delete => &[&KEY],
        Verb::ListKeys | Verb::ListEntries => &[],
        Verb::ListEverything => return Ok(Operation::ListEverything),
    })?;
    let scope = scope(fields)?;
    let key = || fields.require(&KEY);
    let action = match verb {
        Verb::Set => Action::Set {
            key: key()?,
            val: fields.require(&VAL)?,
            ttl: ttl(fields)?,
        },
        Verb::Get => Action::Get { key: key()? },
        Verb::Increment => Action::Increment {
            key: key()?,
            ttl: ttl(fields)?,
        },
        Verb::Delete => Action::Delete { key: key()? },
        Verb::ListKeys => Action::ListKeys,
        Verb::ListEntries | Verb::ListEverything => Action::ListEntries,
    };
    Ok(Operation::InScope(scope, action))
}

fn scope(fields: &Fields<'_>) -> Planned<Scope> {
    let kind = fields.get(&SCOPE)?.unwrap_or(ScopeKind::Workflow);
    let id = match (kind, fields.get(&SPECIFIER)?) {
        // The cluster's specifier is empty in every output, so that an output can be fed back.
        (ScopeKind::Cluster, Some(id)) if id.is_empty() => return Ok(Scope::cluster()),
        (_, Some(id)) => id,
        (ScopeKind::Execution, None) => fields.own_id(Root::Execution, &SPECIFIER)?,
        (ScopeKind::Workflow, None) => fields.own_id(Root::Workflow, &SPECIFIER)?,
        (ScopeKind::Instance, None) => return Ok(Scope::instance()),
        (_, None) => return Ok(Scope::cluster()),
    };
    Scope::new(kind, id).map_err(|error| fields.blame(&SPECIFIER, error))
}

fn ttl(fields: &Fields<'_>) -> Planned<Option<Duration>> {
    let ttl = fields.get(&TTL)?.unwrap_or(DEFAULT_TTL);
    Ok(fields.get(&EXPIRE)?.unwrap_or(true).then_some(ttl))
}

impl Operation {
    /// The key that it sets, and the bytes of its value.
    pub(super) fn value_size(&self) -> Option<(String, usize)> {
        match self {
            Self::InScope(_, Action::Set { key, val, .. }) => {
                Some((key.clone(), val.to_string().len()))
            }
            _ => None,
        }
    }

    pub(crate) async fn run(&self, store: &Store) -> Result<Json> {
        match self {
            Self::InScope(scope, action) => action.run(&store.scope(scope.clone())).await,
            Self::ListEverything => list_everything(store).await,
        }
    }
}

impl Action {
    async fn run(&self, scoped: &ScopedStore) -> Result<Json> {
        Ok(match self {
            Self::Set { key, val, ttl } => {
                match (scoped.put_json(key, val), ttl) {
                    (put, Some(ttl)) => put.ttl(*ttl).await?,
                    (put, None) => put.await?,
                };
                json!({"val": [val]})
            }
            Self::Get { key } => match scoped.get(key).await? {
                Some(entry) => json!({"val": [stored_json(key, entry.value())?]}),
                None => json!({}),
            },
            Self::Increment { key, ttl } => {
                let count = increment(scoped, key, *ttl).await;
                json!({"val": [count.map_err(|error| error.context(format_args!("key {key:?}")))?]})
            }
            Self::Delete { key } => json!({"deleted": scoped.delete(key).await?}),
            Self::ListKeys => {
                let listed = scoped.keys("").to_vec().await?;
                let mut output = describe(scoped.scope());
                output["keys"] = listed.iter().map(|info| info.key()).collect();
                output
            }
            Self::ListEntries => {
                let mut output = describe(scoped.scope());
                output["entries"] = json!({});
                for item in scoped.list("").to_vec().await? {
                    output["entries"][item.key()] = json!([stored_json(item.key(), item.value())?]);
                }
                output
            }
        })
    }
}

async fn list_everything(store: &Store) -> Result<Json> {
    let mut scopes = Map::new();
    for item in store.list(ScopeSet::all(), "").to_vec().await? {
        let (scope, specifier) = names(item.scope());
        let output = scopes.entry(format!("{scope}-{specifier}"));
        let output = output.or_insert_with(|| describe(item.scope()));
        output["entries"][item.key()] = json!([stored_json(item.key(), item.value())?]);
    }
    Ok(scopes.into())
}

/// The store counts only bare digits. A count that `setValue` stored as a JSON string is replaced
/// by compare-and-swap.
async fn increment(scoped: &ScopedStore, key: &str, ttl: Option<Duration>) -> Result<i64> {
    loop {
        let counted = match (scoped.increment(key), ttl) {
            (increment, Some(ttl)) => increment.ttl(ttl).await,
            (increment, None) => increment.no_ttl().await,
        };
        let refusal = match counted {
            Err(error) if error.kind() == ErrorKind::NotAnInteger => error,
            counted => return counted,
        };
        let Some(entry) = scoped.get(key).await? else {
            continue;
        };
        let quoted = entry.value().json::<String>();
        let digits = quoted
            .as_ref()
            .map_or(entry.value().as_bytes(), |text| text.as_bytes());
        let next = parse_count(digits).ok_or(refusal)?.checked_add(1);
        let overflow = || {
            Error::new(
                ErrorKind::Overflow,
                "the count is the largest 64-bit integer",
            )
        };
        let next = next.ok_or_else(overflow)?;
        let put = match (scoped.put(key, next.to_string()), ttl) {
            (put, Some(ttl)) => put.ttl(ttl),
            (put, None) => put,
        };
        if put.if_revision(entry.revision()).await?.is_applied() {
            return Ok(next);
        }
    }
}

/// Stored text that is not JSON reads as a string.
pub(super) fn stored_json(key: &str, value: &Value) -> Result<Json> {
    let text = stored_text(key, value)?;
    Ok(serde_json::from_str(text).unwrap_or_else(|_| text.into()))
}

fn names(scope: &Scope) -> (String, &str) {
    (
        scope.kind().as_str().to_uppercase(),
        scope.id().unwrap_or(""),
    )
}

pub(super) fn describe(scope: &Scope) -> Json {
    let (scope, specifier) = names(scope);
    json!({"scope": scope, "specifier": specifier})
}
