//! The format of `kv export` and `kv import`: JSON Lines.
//!
//! ```text
//! {"format":"kv-export","version":1,"revision":1861718400000000}
//! {"scope":"cluster","key":"greeting","value":"hello","expires_at":null}
//! {"end":true,"entries":1}
//! ```
//!
//! `revision` is optional: the source's highest, which no lock token there exceeds. An export of one
//! scope names it there, as `scope`, and one with a value past the default limit gives its size, as
//! `max_value_bytes`. The last line tells a whole export from one that stopped at a line break.

use crate::output::Record;
use kv_core::limits::{DEFAULT_MAX_VALUE_BYTES, check_deadline, check_key};
use kv_core::{Error, Item, Result, Scope, ScopeKind, ScopeSet, Timestamp, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::io::{BufRead, Read};

const FORMAT: &str = "kv-export";
const VERSION: u64 = 1;

/// A line has room for this many times the largest value, since a byte may be escaped as `\u0000`.
const LINE_TO_VALUE: usize = 8;

/// The scopes to list for an export. [`is_portable`] then narrows them.
pub(crate) fn scopes() -> ScopeSet {
    ScopeSet::all().with_kind(ScopeKind::Namespace)
}

/// The namespaces under `kv.` hold locks and checkpoints, whose revisions mean nothing in another
/// store.
pub(crate) fn is_portable(scope: &Scope) -> bool {
    scope.kind() != ScopeKind::Namespace || !scope.id().is_some_and(|id| id.starts_with("kv."))
}

pub(crate) fn header() -> Record {
    Record::of("format", FORMAT).with("version", VERSION)
}

pub(crate) fn entry(entry: &Entry) -> Record {
    // In a store that was allowed lower tokens, an old stamp would refuse every holder.
    let reset = kv_lock::reset_stamp(&entry.value).map(Value::from);
    Record::of("scope", &entry.scope)
        .with("key", &entry.key)
        .with_value(reset.as_ref().or(Some(&entry.value)))
        .with("expires_at", entry.expires_at)
}

pub(crate) fn trailer(entries: u64) -> Record {
    Record::of("end", true).with("entries", entries)
}

/// One entry of an export.
#[derive(Debug, PartialEq)]
pub(crate) struct Entry {
    /// Where it stands, if it was read from a file.
    pub(crate) line: Option<u64>,
    pub(crate) scope: Scope,
    pub(crate) key: String,
    pub(crate) value: Value,
    pub(crate) expires_at: Option<Timestamp>,
}

impl From<Item> for Entry {
    fn from(item: Item) -> Self {
        let (scope, key, entry) = item.into_parts();
        Self {
            line: None,
            scope,
            key,
            expires_at: entry.expires_at(),
            value: entry.into_value(),
        }
    }
}

/// What every version's first line has.
#[derive(Deserialize)]
struct Label {
    format: String,
    version: u64,
}

#[derive(Default, Deserialize)]
struct Header {
    #[serde(default)]
    revision: u64,
    scope: Option<Scope>,
    #[serde(default)]
    max_value_bytes: usize,
}

/// An entry or the trailer. A misspelt `expires_at` must not make an entry permanent.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Line {
    scope: Option<Scope>,
    key: Option<String>,
    value: Option<String>,
    value_base64: Option<String>,
    expires_at: Option<String>,
    #[serde(default)]
    end: bool,
    entries: Option<u64>,
}

/// Reads an export an entry at a time. Every error names its line.
pub(crate) struct Reader<R> {
    source: R,
    line: u64,
    entries: u64,
    header: Header,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header.
    pub(crate) fn new(source: R) -> Result<Self> {
        let mut reader = Self {
            source,
            line: 0,
            entries: 0,
            header: Header::default(),
        };
        reader.header = reader.header().map_err(|error| reader.located(error))?;
        Ok(reader)
    }

    /// The source's highest revision, or 0 if the export does not say.
    pub(crate) fn revision(&self) -> u64 {
        self.header.revision
    }

    /// The largest value that the export may have.
    pub(crate) fn max_value_bytes(&self) -> usize {
        self.header.max_value_bytes.max(DEFAULT_MAX_VALUE_BYTES)
    }

    /// The scopes that were exported, those without entries included.
    pub(crate) fn scopes(&self) -> ScopeSet {
        self.header.scope.clone().map_or_else(scopes, Into::into)
    }

    /// The next entry, or `None` at the proper end of the export.
    pub(crate) fn next(&mut self) -> Result<Option<Entry>> {
        self.entry().map_err(|error| self.located(error))
    }

    fn located(&self, error: Error) -> Error {
        error.context(format_args!("line {}", self.line))
    }

    fn header(&mut self) -> Result<Header> {
        let text = (self.text()?).ok_or_else(|| Error::invalid("the input is empty"))?;
        match parse::<Label>(&text) {
            Ok(Label { format, version }) if format == FORMAT => match version {
                VERSION => parse(&text),
                _ => Err(Error::invalid(format!(
                    "the export has version {version}, and this kv reads version {VERSION}: \
                     upgrade kv"
                ))),
            },
            _ => Err(Error::invalid(format!(
                "not an export, which has one JSON object a line and starts with {}",
                serde_json::json!(header())
            ))),
        }
    }

    fn entry(&mut self) -> Result<Option<Entry>> {
        let cut_short = r#"the export is cut short: its last line, {"end":true}, is missing"#;
        let text = self.text()?.ok_or_else(|| Error::invalid(cut_short))?;
        let line: Line = parse(&text)?;
        if line.end && line.key.is_some() {
            return Err(Error::invalid(r#"an entry cannot have "end" too"#));
        } else if line.end {
            return self.finish(line.entries).map(|()| None);
        }
        self.entries += 1;
        line.into_entry(self.line, self.max_value_bytes()).map(Some)
    }

    fn finish(&mut self, announced: Option<u64>) -> Result<()> {
        if let Some(announced) = announced.filter(|announced| *announced != self.entries) {
            return Err(Error::invalid(format!(
                "\"entries\" is {announced}, but the export has {}; if you edited it, remove that \
                 field",
                self.entries
            )));
        }
        match self.text()? {
            Some(_) => Err(Error::invalid("there is text after the end of the export")),
            None => Ok(()),
        }
    }

    /// The next line that is not blank.
    fn text(&mut self) -> Result<Option<String>> {
        let limit = (self.max_value_bytes().max(1 << 20)).saturating_mul(LINE_TO_VALUE);
        loop {
            self.line += 1;
            let mut bytes = Vec::new();
            let mut source = (&mut self.source).take((limit as u64).saturating_add(1));
            match source.read_until(b'\n', &mut bytes) {
                Ok(0) => return Ok(None),
                Ok(length) if length <= limit => {}
                Ok(_) => return Err(too_large("line", limit)),
                Err(cause) => return Err(Error::invalid(format!("cannot read it: {cause}"))),
            }
            let text = str::from_utf8(&bytes)
                .map_err(|_| Error::invalid("the text is not UTF-8: save the file as UTF-8"))?;
            let text = text.trim_start_matches('\u{feff}').trim_end();
            if !text.is_empty() {
                return Ok(Some(text.to_owned()));
            }
        }
    }
}

impl Line {
    fn into_entry(self, line: u64, max_value_bytes: usize) -> Result<Entry> {
        let missing = |field| Error::invalid(format!("the entry has no {field:?}"));
        let scope = self.scope.ok_or_else(|| missing("scope"))?;
        if !is_portable(&scope) {
            let message = format!("{scope} is reserved, and cannot be imported");
            return Err(Error::invalid(message));
        }
        let key = self.key.ok_or_else(|| missing("key"))?;
        check_key(&key)?;
        let value = kv_http::wire::given_value(self.value, self.value_base64.as_deref())?;
        if value.len() > max_value_bytes {
            return Err(too_large("value", max_value_bytes));
        }
        Ok(Entry {
            line: Some(line),
            scope,
            key,
            value: value.into(),
            expires_at: self.expires_at.as_deref().map(deadline).transpose()?,
        })
    }
}

/// An export is in UTC, but a program that edits one may write any offset.
fn deadline(text: &str) -> Result<Timestamp> {
    let time = text.parse::<jiff::Timestamp>().map_err(|_| {
        Error::invalid(r#""expires_at" is not null or an RFC 3339 time, like 2030-01-31T12:00:00Z"#)
    })?;
    // A time before 1970 is just as expired as 1970.
    let deadline = Timestamp::from_micros(time.as_microsecond().max(1).cast_unsigned());
    check_deadline(deadline).and(Ok(deadline))
}

fn too_large(what: &str, limit: usize) -> Error {
    Error::invalid(format!(
        "the {what} is too long; the limit is {limit} bytes"
    ))
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    // The parser saw one line, so its line number would mislead.
    let located = |cause: serde_json::Error| cause.to_string().replace(" at line 1 ", " at ");
    serde_json::from_str(text).map_err(|cause| Error::invalid(located(cause)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use kv_core::Revision;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    fn items() -> impl Strategy<Value = Vec<Item>> {
        let value = prop_oneof![
            vec(any::<u8>(), 0..20),
            "(?s).{0,20}".prop_map(String::into_bytes)
        ];
        let deadline = proptest::option::of((1..1_u64 << 52).prop_map(Timestamp::from_micros));
        let parts = ("(?s).{0,8}x.{0,8}", "(?s).{1,20}", value, deadline);
        let item = parts.prop_map(|(id, key, value, deadline)| {
            let written_at = Timestamp::from_micros(1);
            let entry = kv_core::Entry::new(value.into(), Revision::new(1), written_at, deadline);
            Item::new(Scope::workflow(id).unwrap(), key, entry)
        });
        vec(item, 0..4)
    }

    fn export(items: &[Item]) -> Vec<u8> {
        let records = ([header()].into_iter())
            .chain(items.iter().map(|item| entry(&item.clone().into())))
            .chain([trailer(items.len() as u64)]);
        let lines = records.map(|record| serde_json::to_string(&record).unwrap());
        Vec::from_iter(lines).join("\n").into_bytes()
    }

    fn import(bytes: &[u8]) -> Result<Vec<Entry>> {
        let mut reader = Reader::new(bytes)?;
        std::iter::from_fn(|| reader.next().transpose()).collect()
    }

    proptest! {
        #[test]
        fn an_export_reads_back_only_when_whole(items in items(), cut: Index) {
            let bytes = export(&items);
            let expected = items.iter().zip(2..).map(|(item, line)| Entry {
                line: Some(line),
                scope: item.scope().clone(),
                key: item.key().into(),
                value: item.value().clone(),
                expires_at: item.entry().expires_at(),
            });
            prop_assert_eq!(import(&bytes).unwrap(), Vec::from_iter(expected));
            prop_assert!(import(&bytes[..cut.index(bytes.len())]).is_err());
        }

        #[test]
        fn a_damaged_byte_names_a_line_or_loses_no_entry(items in items(), at: Index, byte: u8) {
            let mut bytes = export(&items);
            *at.get_mut(&mut bytes) = byte;
            match import(&bytes) {
                Ok(entries) => prop_assert_eq!(entries.len(), items.len()),
                Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
            }
        }
    }
}
