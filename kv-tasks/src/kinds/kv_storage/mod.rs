//! `kv_storage`: JSON values in any scope.

mod run;

use crate::convert::{self, choice};
use crate::fields::{AnyField, Field, Fields, Planned};
use crate::json::Json;
use crate::limits::MAX_JSON_DEPTH;
use crate::variables::Root;
use kv_core::{Error, Result, Scope, ScopeKind};
use std::time::Duration;

const OPERATION: Field<Verb> = Field::new("operation", verb);
const SCOPE: Field<Option<ScopeKind>> = Field::new("scope", scope_kind);
const SPECIFIER: Field<String> = Field::new("specifier", convert::text);
const EXECUTION_ID: Field<String> = Field::new("executionId", convert::text).alias("execution_id");
const KEY: Field<String> = Field::new("key", convert::key);
const VAL: Field<Json> = Field::new("val", val).text_levels(0);
const EXPIRE: Field<bool> = Field::new("expire", convert::flag);
const TTL: Field<Duration> = Field::new("ttl", convert::ttl);
const BY: Field<i64> = Field::new("by", step);
const LIMIT: Field<u32> = Field::new("limit", limit);
const WINDOW: Field<Duration> = Field::new("window", convert::ttl);

pub(super) const FIELDS: &[&dyn AnyField] = &[
    &OPERATION,
    &SCOPE,
    &SPECIFIER,
    &EXECUTION_ID,
    &KEY,
    &VAL,
    &EXPIRE,
    &TTL,
    &BY,
    &LIMIT,
    &WINDOW,
];

/// `None` stands for `ALL`.
pub(crate) fn scope_kind(value: &Json) -> Result<Option<ScopeKind>> {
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
    SetIfAbsent,
    Get,
    Increment,
    Delete,
    RateLimit,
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
        if_absent: bool,
        ttl: Option<Duration>,
    },
    Get {
        key: String,
    },
    Increment {
        key: String,
        by: i64,
        ttl: Option<Duration>,
    },
    Delete {
        key: String,
    },
    RateLimit {
        key: String,
        limit: u32,
        window: Duration,
    },
    ListKeys,
    ListEntries,
}

fn verb(value: &Json) -> Result<Verb> {
    let verbs = [
        ("setValue", Verb::Set),
        ("setIfAbsent", Verb::SetIfAbsent),
        ("getValue", Verb::Get),
        ("incrementValue", Verb::Increment),
        ("deleteValue", Verb::Delete),
        ("rateLimit", Verb::RateLimit),
        ("listAllScopeKeys", Verb::ListKeys),
        ("listAllKeyValues", Verb::ListEntries),
        ("listAllKeyValuesInAllScopes", Verb::ListEverything),
    ];
    choice("operation", value, &verbs)
}

fn step(value: &Json) -> Result<i64> {
    let step = convert::text(value)?.trim().parse();
    step.map_err(|_| Error::invalid("expected a whole number that fits in 64 bits"))
}

fn limit(value: &Json) -> Result<u32> {
    let limit = u32::try_from(convert::count(value)?.get());
    limit.map_err(|_| Error::invalid(format!("must be at most {}", u32::MAX)))
}

/// A value that nests more deeply would read back as a string.
fn val(value: &Json) -> Result<Json> {
    if value.depth() <= MAX_JSON_DEPTH {
        return Ok(value.clone());
    }
    let message = format!("is past the limit of {MAX_JSON_DEPTH} levels of nesting");
    Err(Error::invalid(message))
}

pub(crate) fn stores_values(fields: &Fields<'_>) -> bool {
    matches!(
        fields.get(&OPERATION),
        Ok(Some(
            Verb::Set | Verb::SetIfAbsent | Verb::Increment | Verb::RateLimit
        ))
    )
}

pub(crate) fn plan(fields: &Fields<'_>) -> Planned<Operation> {
    let verb = fields.get(&OPERATION)?.unwrap_or(Verb::Get);
    fields.need(match verb {
        Verb::Set | Verb::SetIfAbsent | Verb::Get | Verb::Increment | Verb::Delete => &[&KEY],
        Verb::RateLimit => &[&KEY, &LIMIT, &WINDOW],
        Verb::ListKeys | Verb::ListEntries => &[],
        Verb::ListEverything => return Ok(Operation::ListEverything),
    })?;
    let scope = scope(fields)?;
    let key = || fields.require(&KEY);
    let action = match verb {
        Verb::Set | Verb::SetIfAbsent => Action::Set {
            key: key()?,
            val: fields.get(&VAL)?.unwrap_or("".into()),
            if_absent: matches!(verb, Verb::SetIfAbsent),
            ttl: ttl(fields)?,
        },
        Verb::Get => Action::Get { key: key()? },
        Verb::Increment => Action::Increment {
            key: key()?,
            by: fields.get(&BY)?.unwrap_or(1),
            ttl: ttl(fields)?,
        },
        Verb::Delete => Action::Delete { key: key()? },
        Verb::RateLimit => Action::RateLimit {
            key: key()?,
            limit: fields.require(&LIMIT)?,
            window: fields.require(&WINDOW)?,
        },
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
}
