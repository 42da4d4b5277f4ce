//! Values as JSON.

use crate::{Entry, Error, ErrorKind, Result, Revision, Timestamp, Value, quote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_path_to_error::Segment;
use std::any::type_name;

/// An entry whose value has been read as JSON. See [`ScopedStore::get_typed`](crate::ScopedStore::get_typed).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Typed<T> {
    /// The value.
    pub value: T,
    /// The revision of the last write, for a check or a conditional write.
    pub revision: Revision,
    /// When the last write happened.
    pub written_at: Timestamp,
    /// The moment from which the entry is absent, if it has a TTL.
    pub expires_at: Option<Timestamp>,
}

impl Entry {
    /// The same entry, with its value [read as JSON](Value::json).
    pub fn typed<T: DeserializeOwned>(&self) -> Result<Typed<T>> {
        Ok(Typed {
            value: self.value().json()?,
            revision: self.revision(),
            written_at: self.written_at(),
            expires_at: self.expires_at(),
        })
    }
}

impl Value {
    /// The bytes, read as JSON. An error names the field at fault but, since it may be a secret,
    /// never quotes a value.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self).map_err(|cause| {
            let message = match cause.is_data() {
                true => misfit::<T>(self, &cause),
                false => format!("the value is not JSON: {cause}"),
            };
            Error::new(ErrorKind::Decode, message)
        })
    }

    pub(crate) fn json_of<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.json().map_err(naming(key))
    }
}

pub(crate) fn naming(key: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("key {}", quote(key)))
}

pub(crate) fn to_json<T: Serialize + ?Sized>(key: &str, value: &T) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|cause| {
        let key = quote(key);
        Error::invalid(format!("the value for key {key} has no JSON form: {cause}"))
    })
}

/// Reads again, so that only a failure pays for tracking the path.
fn misfit<'a, T: Deserialize<'a>>(json: &'a [u8], cause: &serde_json::Error) -> String {
    let reader = &mut serde_json::Deserializer::from_slice(json);
    let failure = serde_path_to_error::deserialize::<_, T>(reader).err();
    let segments = failure.iter().flat_map(|it| it.path());
    let mut path: String = segments.map(shown).collect();

    // Serde's other messages quote the value.
    let text = cause.to_string();
    let missing = (text.strip_prefix("missing field `")).and_then(|rest| rest.split('`').next());
    path.extend(missing.into_iter().flat_map(|name| [".", name]));
    let fault = match (path.trim_start_matches('.'), missing) {
        ("", _) => String::new(),
        (path, Some(_)) => format!(": the field `{path}` is missing"),
        (path, None) => format!(": the field `{path}` is wrong"),
    };
    let (wanted, line, column) = (type_name::<T>(), cause.line(), cause.column());
    format!("the JSON value does not fit {wanted} at line {line} column {column}{fault}")
}

/// The keys of a map are data, and may be tokens. So only what reads like a field's name is shown.
fn shown(segment: &Segment) -> String {
    let is_name = |text: &str| {
        let word = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let in_word = |c: char| c.is_ascii_alphabetic() || c == '_' || c == '-';
        text.len() <= 32 && text.len() - word.len() <= 3 && word.chars().all(in_word)
    };
    match segment {
        Segment::Seq { index } => format!("[{index}]"),
        Segment::Map { key: name } | Segment::Enum { variant: name } if is_name(name) => {
            format!(".{name}")
        }
        _ => ".?".to_owned(),
    }
}
