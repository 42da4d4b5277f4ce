//! `nats_kv_store`: text values in the cluster scope.

use crate::convert::{self, choice, mismatch, stored_text};
use crate::fields::{AnyField, Field, Fields, Planned};
use crate::json::{Json, json};
use crate::stores::BUCKET;
use kv_core::limits::check_key;
use kv_core::{Error, Reconciled, Result, ScopedStore, Store, Value};
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::Duration;

const OPERATION: Field<Verb> = Field::new("operation", verb);
const KEY: Field<String> = Field::new("key", convert::key);
const KEY_PREFIX: Field<String> = Field::new("key_prefix", key_prefix);
const PRUNE: Field<bool> = Field::new("prune", convert::flag);
const ALLOW_EMPTY: Field<bool> = Field::new("allow_empty", convert::flag);
const INCLUDE_VALUES: Field<bool> = Field::new("include_values", convert::flag);
const TTL: Field<Duration> = Field::new("ttl", convert::ttl);
/// Events are handled one at a time, which is within any such limit.
const MAX_IN_FLIGHT: Field<NonZeroUsize> = Field::new("max_in_flight", convert::count);
const CONTENT: Field<Value> = Field::new("content", content);
const ENTRIES: Field<Vec<(String, Value)>> = Field::new("entries", entries).text_levels(3);

pub(super) const FIELDS: &[&dyn AnyField] = &[
    &OPERATION,
    &KEY,
    &KEY_PREFIX,
    &PRUNE,
    &ALLOW_EMPTY,
    &INCLUDE_VALUES,
    &TTL,
    &MAX_IN_FLIGHT,
    &CONTENT,
    &ENTRIES,
];

#[derive(Clone, Copy)]
enum Verb {
    Get,
    Put,
    List,
    Delete,
}

pub(crate) enum Operation {
    Get {
        key: String,
    },
    Put {
        key: String,
        content: Value,
        ttl: Option<Duration>,
    },
    PutEntries(PutEntries),
    List {
        prefix: String,
        include_values: bool,
    },
    Delete {
        key: String,
    },
}

pub(crate) struct PutEntries {
    prefix: String,
    entries: Vec<(String, Value)>,
    prune: bool,
    allow_empty: bool,
    ttl: Option<Duration>,
    /// What the attempts so far have written.
    done: Reconciled,
}

fn verb(value: &Json) -> Result<Verb> {
    let verbs = [
        ("get", Verb::Get),
        ("put", Verb::Put),
        ("list", Verb::List),
        ("delete", Verb::Delete),
    ];
    choice("operation", value, &verbs)
}

fn key_prefix(value: &Json) -> Result<String> {
    match value.as_str() {
        Some("") => Ok(String::new()),
        _ => convert::key(value),
    }
}

fn content(value: &Json) -> Result<Value> {
    match value {
        Json::Null => Err(mismatch("a value", value)),
        Json::String(text) => Ok(text.as_bytes().into()),
        other => Ok(other.to_string().into()),
    }
}

fn entries(value: &Json) -> Result<Vec<(String, Value)>> {
    let Json::Array(items) = value else {
        return Err(mismatch("a list of {key, value}", value));
    };
    let mut keys = HashSet::new();
    let mut entry = |item: &Json| {
        if !matches!(item, Json::Object(_)) {
            return Err(mismatch("{key, value}", item));
        }
        let member = |name| {
            item.get(name)
                .ok_or_else(|| Error::invalid(format!("{name} is missing")))
        };
        let key = convert::key(member("key")?).map_err(|error| error.context("key"))?;
        let value = content(member("value")?).map_err(|error| error.context("value"))?;
        match keys.insert(key.clone()) {
            true => Ok((key, value)),
            false => Err(Error::invalid(format!(
                "the key {key:?} is listed more than once"
            ))),
        }
    };
    (items.iter().zip(1..))
        .map(|(item, place)| {
            entry(item).map_err(|error| error.context(format_args!("entry {place}")))
        })
        .collect()
}

pub(super) fn stores_values(fields: &Fields<'_>) -> bool {
    matches!(fields.get(&OPERATION), Ok(Some(Verb::Put)))
}

pub(super) fn plan(fields: &Fields<'_>) -> Planned<Operation> {
    fields.need(&[&OPERATION, &BUCKET])?;
    Ok(match fields.require(&OPERATION)? {
        Verb::Get => Operation::Get {
            key: fields.require(&KEY)?,
        },
        Verb::Put if fields.has(&KEY) && fields.has(&ENTRIES) => {
            return Err(fields.fault(&ENTRIES, "a put takes key or entries, not both"));
        }
        Verb::Put if fields.has(&KEY) || fields.has(&CONTENT) => Operation::Put {
            key: fields.require(&KEY)?,
            content: fields.or_event_data(&CONTENT)?,
            ttl: fields.get(&TTL)?,
        },
        Verb::Put => Operation::PutEntries(PutEntries::plan(fields)?),
        Verb::List => Operation::List {
            prefix: fields.get(&KEY_PREFIX)?.unwrap_or_default(),
            include_values: fields.get(&INCLUDE_VALUES)?.unwrap_or(false),
        },
        Verb::Delete => Operation::Delete {
            key: fields.require(&KEY)?,
        },
    })
}

impl Operation {
    /// The key under which it puts the most bytes, and how many.
    pub(super) fn largest_value(&self) -> Option<(String, usize)> {
        match self {
            Self::Put { key, content, .. } => Some((key.clone(), content.len())),
            Self::PutEntries(put) => {
                let (key, value) = put.entries.iter().max_by_key(|(_, value)| value.len())?;
                Some((format!("{}{key}", put.prefix), value.len()))
            }
            _ => None,
        }
    }

    pub(crate) async fn run(&mut self, store: &Store) -> Result<Json> {
        let cluster = store.cluster();
        Ok(match self {
            Self::Get { key } => {
                let entry = cluster.get(key).await?;
                let content = entry.as_ref().map(|entry| stored_text(key, entry.value()));
                json!({"key": key, "content": content.transpose()?, "found": entry.is_some()})
            }
            Self::Put { key, content, ttl } => {
                let revision = match (cluster.put(key, &*content), ttl) {
                    (put, Some(ttl)) => put.ttl(*ttl).await?,
                    (put, None) => put.await?,
                };
                json!({"key": key, "revision": revision})
            }
            Self::PutEntries(put) => put.run(&cluster).await?,
            Self::List {
                prefix,
                include_values: false,
            } => {
                let listed = cluster.keys(prefix).to_vec().await?;
                listing(prefix, listed.iter().map(|info| info.key()))
            }
            Self::List {
                prefix,
                include_values: true,
            } => {
                let items = cluster.list(prefix).to_vec().await?;
                let texts = (items.iter())
                    .filter_map(|item| Some((item.key(), item.value().to_str().ok()?.into())));
                listing(prefix, items.iter().map(|item| item.key()))
                    .with("values", Json::object(texts))
            }
            Self::Delete { key } => {
                cluster.delete(key).await?;
                json!({"key": key})
            }
        })
    }
}

fn listing<'a>(prefix: &str, keys: impl Iterator<Item = &'a str>) -> Json {
    let keys: Vec<_> = keys.collect();
    json!({"prefix": prefix, "count": keys.len(), "keys": keys})
}

impl PutEntries {
    /// The store would refuse the same mistakes, but only after the earlier tasks have run.
    fn plan(fields: &Fields<'_>) -> Planned<Self> {
        let prune = fields.get(&PRUNE)?.unwrap_or(false);
        let prefix = fields.get(&KEY_PREFIX)?.unwrap_or_default();
        if prune && !prefix.ends_with(['.', '/']) {
            let message = format!("must end in \".\" or \"/\" to prune, which {prefix:?} does not");
            return Err(fields.fault(&KEY_PREFIX, message));
        }
        let allow_empty = fields.get(&ALLOW_EMPTY)?.unwrap_or(false);
        let entries = fields.or_event_data(&ENTRIES)?;
        if prune && entries.is_empty() && !allow_empty {
            let message =
                format!("there are none; set allow_empty to prune every key under {prefix:?}");
            return Err(fields.fault(&ENTRIES, message));
        }
        for ((key, _), place) in entries.iter().zip(1..) {
            let checked = check_key(&format!("{prefix}{key}"));
            checked.map_err(|error| {
                fields.blame(&ENTRIES, error.context(format_args!("entry {place}")))
            })?;
        }
        Ok(Self {
            prefix,
            entries,
            prune,
            allow_empty,
            ttl: fields.get(&TTL)?,
            done: Reconciled::default(),
        })
    }

    async fn run(&mut self, cluster: &ScopedStore) -> Result<Json> {
        let reconcile = cluster.reconcile(&self.prefix, self.entries.iter().cloned());
        let reconcile = match self.ttl {
            Some(ttl) => reconcile.ttl(ttl),
            None => reconcile,
        };
        match reconcile
            .prune(self.prune)
            .allow_empty(self.allow_empty)
            .await
        {
            Ok(done) => self.record(&done),
            Err(failure) => {
                self.record(&failure.done);
                return Err(failure.into());
            }
        }
        self.done.unchanged = self.entries.len() - self.done.put.len();
        let Reconciled {
            put,
            deleted,
            unchanged,
            ..
        } = &self.done;
        Ok(json!({"put": put, "deleted": deleted, "unchanged": unchanged}))
    }

    fn record(&mut self, attempt: &Reconciled) {
        let Reconciled { put, deleted, .. } = &mut self.done;
        for (all, more) in [(put, &attempt.put), (deleted, &attempt.deleted)] {
            all.extend_from_slice(more);
            all.sort();
            all.dedup();
        }
    }
}
