//! A transaction as JSON.

use crate::parse;
use kv_core::request::Transaction;
use kv_core::{Error, Result, Revision, ScopedStore};
use serde::Deserialize;
use std::io::Read;
use std::time::Duration;

/// Room for the largest transaction with every byte escaped as `\u0000`.
const MAX_BYTES: usize = 32 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
pub(super) struct Request {
    #[serde(default)]
    checks: Vec<Check>,
    #[serde(default)]
    reads: Vec<String>,
    #[serde(default)]
    pub(super) writes: Vec<Write>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a check")]
struct Check {
    key: String,
    revision: Option<u64>,
    #[serde(default)]
    absent: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a write")]
pub(super) struct Write {
    pub(super) op: Op,
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
    by: Option<i64>,
    ttl: Option<Ttl>,
    ttl_if_new: Option<Ttl>,
    #[serde(default)]
    keep_ttl: bool,
    #[serde(default)]
    no_ttl: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Op {
    Put,
    Delete,
    Incr,
    Touch,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a TTL is text such as \"5m\", or seconds")]
enum Ttl {
    Text(String),
    Seconds(f64),
}

impl Request {
    pub(super) fn read(source: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        let read = source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(|cause| Error::invalid(cause.to_string()))? > MAX_BYTES {
            let message = format!("it is too long; the limit is {MAX_BYTES} bytes");
            return Err(Error::invalid(message));
        }
        let text = str::from_utf8(&bytes)
            .map_err(|_| Error::invalid("the text is not UTF-8: save the file as UTF-8"))?;
        let text = text.trim_start_matches('\u{feff}').trim_end();
        if !text.trim_start().starts_with('{') {
            let message = "a transaction is a JSON object with checks, reads and writes";
            return Err(Error::invalid(message));
        }
        serde_json::from_str(text).map_err(|cause| Error::invalid(cause.to_string()))
    }

    pub(super) fn on<'a>(&'a self, scoped: &'a ScopedStore) -> Result<Transaction<'a>> {
        let mut transaction = scoped.transaction();
        for (check, place) in self.checks.iter().zip(1..) {
            if check.absent == check.revision.is_some() {
                let message = r#"give either "revision" or "absent": true"#;
                return Err(Error::invalid(format!("check {place}: {message}")));
            }
            transaction =
                transaction.check_unchanged(&check.key, check.revision.map(Revision::new));
        }
        for (write, place) in self.writes.iter().zip(1..) {
            let added = write.add_to(transaction);
            transaction = added.map_err(|error| error.context(format_args!("write {place}")))?;
        }
        Ok(self.reads.iter().fold(transaction, Transaction::read))
    }
}

impl Write {
    fn add_to<'a>(&'a self, transaction: Transaction<'a>) -> Result<Transaction<'a>> {
        self.check_fields()?;
        let transaction = match self.op {
            Op::Put => {
                let value = parse::value(self.value.clone(), self.value_base64.as_deref())?;
                transaction.put(&self.key, value)
            }
            Op::Delete => transaction.delete(&self.key),
            Op::Incr => transaction.increment_by(&self.key, self.by.unwrap_or(1)),
            Op::Touch => transaction.touch(&self.key),
        };
        Ok(match (&self.ttl, &self.ttl_if_new) {
            (Some(ttl), _) => transaction.ttl(ttl.duration()?),
            (_, Some(ttl)) => transaction.ttl_if_new(ttl.duration()?),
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

impl Ttl {
    fn duration(&self) -> Result<Duration> {
        match self {
            Self::Text(text) => parse::ttl(text),
            Self::Seconds(seconds) => parse::ttl(&seconds.to_string()),
        }
    }
}
