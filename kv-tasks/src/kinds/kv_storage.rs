//! `kv_storage`: JSON values in any scope.

use crate::convert::{self, choice, stored_text};
use crate::fields::{AnyField, Field, Fields, Planned};
use crate::json::{Json, json};
use crate::limits::MAX_JSON_DEPTH;
use crate::variables::Root;
use kv_core::backend::parse_count;
use kv_core::{
    Error, ErrorKind, Item, Result, Scope, ScopeKind, ScopeSet, ScopedStore, Store, Value,
};
use std::collections::BTreeMap;
use std::time::Duration;

const OPERATION: Field<Verb> = Field::new("operation", verb);
const SCOPE: Field<Option<ScopeKind>> = Field::new("scope", scope_kind);
const SPECIFIER: Field<String> = Field::new("specifier", convert::text);
const EXECUTION_ID: Field<String> = Field::new("executionId", convert::text).alias("execution_id");
const KEY: Field<String> = Field::new("key", convert::key);
const VAL: Field<Json> = Field::new("val", val).text_levels(0);
const EXPIRE: Field<bool> = Field::new("expire", convert::flag);
const TTL: Field<Duration> = Field::new("ttl", convert::ttl);

pub(super) const FIELDS: &[&dyn AnyField] = &[
    &OPERATION,
    &SCOPE,
    &SPECIFIER,
    &EXECUTION_ID,
    &KEY,
    &VAL,
    &EXPIRE,
    &TTL,
];

/// `None` stands for `ALL`.
pub(super) fn scope_kind(value: &Json) -> Result<Option<ScopeKind>> {
    let kinds = [
        ("EXECUTION", Some(ScopeKind::Execution)),
        ("WORKFLOW", Some(ScopeKind::Workflow)),
        ("INSTANCE", Some(ScopeKind::Instance)),
        ("CLUSTER", Some(ScopeKind::Cluster)),
        ("ALL", None),
    ];
    choice("scope", value, &kinds)
}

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
    if value.depth() <= MAX_JSON_DEPTH {
        return Ok(value.clone());
    }
    let message = format!("is past the limit of {MAX_JSON_DEPTH} levels of nesting");
    Err(Error::invalid(message))
}

pub(super) fn stores_values(fields: &Fields<'_>) -> bool {
    matches!(
        fields.get(&OPERATION),
        Ok(Some(Verb::Set | Verb::Increment))
    )
}

pub(super) fn plan(fields: &Fields<'_>) -> Planned<Operation> {
    let verb = fields.get(&OPERATION)?.unwrap_or(Verb::Get);
    fields.need(match verb {
        Verb::Set | Verb::Get | Verb::Increment | Verb::Delete => &[&KEY],
        Verb::ListKeys | Verb::ListEntries => &[],
        Verb::ListEverything => return Ok(Operation::ListEverything),
    })?;
    let scope = scope(fields)?;
    let key = || fields.require(&KEY);
    let action = match verb {
        Verb::Set => Action::Set {
            key: key()?,
            val: fields.get(&VAL)?.unwrap_or("".into()),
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
    let Some(kind) = fields.get(&SCOPE)?.unwrap_or(Some(ScopeKind::Workflow)) else {
        let message = "ALL is only for listAllKeyValuesInAllScopes: choose one of EXECUTION, \
                       WORKFLOW, INSTANCE, CLUSTER";
        return Err(fields.fault(&SCOPE, message));
    };
    // The node has this parameter in every scope, and reads it in one.
    let field = match kind == ScopeKind::Execution && fields.has(&EXECUTION_ID) {
        true if fields.has(&SPECIFIER) => {
            return Err(fields.fault(&EXECUTION_ID, "give it or specifier, not both"));
        }
        true => &EXECUTION_ID,
        false => &SPECIFIER,
    };
    let id = match (kind, fields.get(field)?) {
        // The cluster's specifier is empty in every output, so that an output can be fed back.
        (ScopeKind::Cluster, Some(id)) if id.is_empty() => return Ok(Scope::cluster()),
        (_, Some(id)) => id,
        (ScopeKind::Execution, None) => fields.own_id(Root::Execution, &SPECIFIER)?,
        (ScopeKind::Workflow, None) => fields.own_id(Root::Workflow, &SPECIFIER)?,
        (ScopeKind::Instance, None) => return Ok(Scope::instance()),
        (_, None) => return Ok(Scope::cluster()),
    };
    Scope::new(kind, id).map_err(|error| fields.blame(field, error))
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
                match (scoped.put(key, val.to_string()), ttl) {
                    (put, Some(ttl)) => put.ttl(*ttl).await?,
                    (put, None) => put.await?,
                };
                val_output(val.clone())
            }
            Self::Get { key } => match scoped.get(key).await? {
                Some(entry) => val_output(stored_json(key, entry.value())?),
                None => json!({}),
            },
            Self::Increment { key, ttl } => {
                let count = increment(scoped, key, *ttl).await;
                let count = count.map_err(|error| error.context(format_args!("key {key:?}")))?;
                val_output(json!(count))
            }
            Self::Delete { key } => json!({"deleted": scoped.delete(key).await?}),
            Self::ListKeys => {
                let listed = scoped.keys("").to_vec().await?;
                let keys = Json::from_iter(listed.iter().map(|info| info.key()));
                describe(scoped.scope()).with("keys", keys)
            }
            Self::ListEntries => entries_output(scoped.scope(), &scoped.list("").to_vec().await?)?,
        })
    }
}

fn val_output(val: Json) -> Json {
    Json::object([("val", Json::from_iter([val]))])
}

fn entries_output(scope: &Scope, items: &[Item]) -> Result<Json> {
    let mut entries = Vec::new();
    for item in items {
        let val = stored_json(item.key(), item.value())?;
        entries.push((item.key(), Json::from_iter([val])));
    }
    Ok(describe(scope).with("entries", Json::object(entries)))
}

async fn list_everything(store: &Store) -> Result<Json> {
    let mut scopes = BTreeMap::<Scope, Vec<Item>>::new();
    for item in store.list(ScopeSet::all(), "").to_vec().await? {
        scopes.entry(item.scope().clone()).or_default().push(item);
    }
    let mut outputs = Vec::new();
    for (scope, items) in scopes {
        let (kind, specifier) = names(&scope);
        outputs.push((
            format!("{kind}-{specifier}"),
            entries_output(&scope, &items)?,
        ));
    }
    Ok(Json::object(outputs))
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
    Ok(Json::parse(text).unwrap_or_else(|_| text.into()))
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
