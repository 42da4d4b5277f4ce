//! A transaction as JSON.

use super::{GivenDuration, GivenInteger, given_value};
use kv_core::limits::MAX_TRANSACTION_KEYS;
use kv_core::{Error, Result, ScopedStore, request};
use serde::Deserialize;

/// Checks, reads and writes of up to 100 keys of one scope, which happen together or not at all.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(examples(json!({
    "checks": [{"key": "job", "absent": true}],
    "reads": ["greeting"],
    "writes": [{"op": "put", "key": "job", "value": "x", "ttl": "1m"}, {"op": "incr", "key": "jobs"}],
}))))]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub struct Transaction {
    #[serde(default)]
    checks: Vec<Check>,
    /// Keys, which are read before the writes.
    #[serde(default)]
    reads: Vec<String>,
    #[serde(default)]
    pub(super) writes: Vec<Write>,
}

/// It has either `revision` or `"absent": true`.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "a check")]
struct Check {
    key: String,
    revision: Option<GivenInteger>,
    #[serde(default)]
    absent: bool,
}

/// A put has `value` or `value_base64`, and an increment may have `by`. All but a delete take one
/// TTL rule.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "a write")]
pub(super) struct Write {
    pub(super) op: Op,
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
    by: Option<GivenInteger>,
    ttl: Option<GivenDuration>,
    ttl_if_new: Option<GivenDuration>,
    #[serde(default)]
    keep_ttl: bool,
    #[serde(default)]
    no_ttl: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub(super) enum Op {
    Put,
    Delete,
    Incr,
    Touch,
}

impl Transaction {
    /// Whether it has any write.
    pub fn writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Whether it has a write that would store something in an empty bucket.
    pub fn stores(&self) -> bool {
        (self.writes.iter()).any(|write| matches!(write.op, Op::Put | Op::Incr))
    }

    /// How many values its result can have.
    pub fn values(&self) -> usize {
        self.checks.len() + self.reads.len()
    }

    /// The request that carries it out in `scoped`.
    pub fn on<'a>(&'a self, scoped: &'a ScopedStore) -> Result<request::Transaction<'a>> {
        // A key that is read many times counts as one, but its value would be in the reply as often.
        if self
            .checks
            .len()
            .max(self.reads.len())
            .max(self.writes.len())
            > MAX_TRANSACTION_KEYS
        {
            let message = format!("a transaction takes at most {MAX_TRANSACTION_KEYS} keys");
            return Err(Error::invalid(message));
        }
        let mut transaction = scoped.transaction();
        for (check, place) in self.checks.iter().zip(1..) {
            let added = check.add_to(transaction);
            transaction = added.map_err(|error| error.context(format_args!("check {place}")))?;
        }
        for (write, place) in self.writes.iter().zip(1..) {
            let added = write.add_to(transaction);
            transaction = added.map_err(|error| error.context(format_args!("write {place}")))?;
        }
        Ok(self
            .reads
            .iter()
            .fold(transaction, request::Transaction::read))
    }
}

impl Check {
    fn add_to<'a>(&'a self, to: request::Transaction<'a>) -> Result<request::Transaction<'a>> {
        if self.absent == self.revision.is_some() {
            return Err(Error::invalid(
                r#"give either "revision" or "absent": true"#,
            ));
        }
        let seen = self.revision.map(GivenInteger::revision).transpose()?;
        Ok(to.check_unchanged(&self.key, seen))
    }
}

impl Write {
    fn add_to<'a>(&'a self, to: request::Transaction<'a>) -> Result<request::Transaction<'a>> {
        self.check_fields()?;
        let transaction = match self.op {
            Op::Put => {
                let value = given_value(self.value.clone(), self.value_base64.as_deref())?;
                to.put(&self.key, value)
            }
            Op::Delete => to.delete(&self.key),
            Op::Incr => to.increment_by(&self.key, self.by.map_or(Ok(1), GivenInteger::get)?),
            Op::Touch => to.touch(&self.key),
        };
        Ok(match (&self.ttl, &self.ttl_if_new) {
            (Some(ttl), _) => transaction.ttl(ttl.ttl()?),
            (_, Some(ttl)) => transaction.ttl_if_new(ttl.ttl()?),
            _ if self.keep_ttl => transaction.keep_ttl(),
            _ if self.no_ttl => transaction.no_ttl(),
            _ => transaction,
        })
    }

    fn check_fields(&self) -> Result<()> {
        let ttls = [
            self.ttl.is_some(),
            self.ttl_if_new.is_some(),
            self.keep_ttl,
            self.no_ttl,
        ];
        let has_value = self.value.is_some() || self.value_base64.is_some();
        Err(Error::invalid(
            match (self.op, ttls.into_iter().filter(|given| *given).count()) {
                (op, _) if has_value && op != Op::Put => "only a put takes a value",
                (op, _) if self.by.is_some() && op != Op::Incr => r#"only an incr takes "by""#,
                (Op::Delete, 1..) => "a delete takes no TTL",
                (Op::Touch, _) if self.ttl.is_none() && !self.no_ttl => {
                    r#"a touch needs "ttl" or "no_ttl""#
                }
                (_, 2..) => r#"give one of "ttl", "ttl_if_new", "keep_ttl" and "no_ttl""#,
                _ => return Ok(()),
            },
        ))
    }
}
