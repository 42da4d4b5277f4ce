use crate::input::{read_text, without_bom};
use crate::json::{Json, Malformed};
use crate::limits::{MAX_EVENT_BYTES, MAX_JSON_DEPTH};
use crate::slips;
use kv_core::{Error, Result};
use serde_json::Value;
use std::fmt;
use std::io::Read;
use std::str::FromStr;

/// A JSON value whose numbers keep their spelling, however long. It is cheap to clone.
///
/// It parses from JSON text, and displays as compact JSON text with sorted members. In the
/// [`Value`] that it converts into, a number that would be rounded is a string.
///
/// ```
/// let data: kv_tasks::Data = r#"{"id": 89490200001234567891, "price": 1.10}"#.parse()?;
/// assert_eq!(data.to_string(), r#"{"id":89490200001234567891,"price":1.10}"#);
///
/// let value = serde_json::Value::from(data);
/// assert_eq!(value, serde_json::json!({"id": "89490200001234567891", "price": 1.1}));
/// # Ok::<_, kv_core::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Data(pub(crate) Json);

impl Data {
    /// Reads one JSON value, for [`Runner::exact_event`](crate::Runner::exact_event). Errors start
    /// with `origin`, such as the file's name.
    pub fn read(reader: impl Read, origin: &str) -> Result<Self> {
        let text = read_text(reader, origin, MAX_EVENT_BYTES)?;
        let text = without_bom(&text);
        let (line, fault) = match Json::parse(text) {
            Ok(json) => return Ok(Self(json)),
            Err(Malformed::Syntax(cause)) => {
                let hint = slips::hint(text, cause.line(), slips::in_event);
                let fault = format!("is not one JSON value: {cause}{hint}");
                (cause.line(), fault)
            }
            Err(Malformed::Surrogate { line }) => (line, "has half of a \\u pair".into()),
            Err(Malformed::TooDeep { line }) => {
                let fault = format!("is past the limit of {MAX_JSON_DEPTH} levels of nesting");
                (line, fault)
            }
        };
        let message = format!("{origin}:{line}: the event {fault}");
        Err(Error::invalid(message))
    }
}

/// [`Data::read`] as a [`Value`], for [`Runner::event`](crate::Runner::event).
pub fn read_event(reader: impl Read, origin: &str) -> Result<Value> {
    Data::read(reader, origin).map(Value::from)
}

impl FromStr for Data {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text.as_bytes(), "event")
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        Self(value.into())
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        Self::from(&data.0)
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Data({self})")
    }
}
