//! A stored value is text, or else base64 under another name.

use base64::prelude::{BASE64_STANDARD, Engine};
use kv_core::{Error, Result, Value};
use serde::Serialize;

/// The bytes that a JSON object gives as `value` or as `value_base64`.
pub fn given_value(text: Option<String>, base64: Option<&str>) -> Result<Vec<u8>> {
    match (text, base64) {
        (Some(text), None) => Ok(text.into_bytes()),
        (None, Some(encoded)) => (BASE64_STANDARD.decode(encoded))
            .map_err(|cause| Error::invalid(format!("\"value_base64\" is damaged: {cause}"))),
        (None, None) => Err(Error::invalid(r#"it has no "value""#)),
        (Some(_), Some(_)) => Err(Error::invalid(
            r#"give "value" or "value_base64", not both"#,
        )),
    }
}

/// A value: text or null, or base64 if it is not UTF-8.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    /// The field `value`.
    Value(Option<String>),
    /// The field `value_base64`.
    ValueBase64(String),
}

/// What a key held before: text or null, or base64 if it is not UTF-8.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum ShownOld {
    OldValue(Option<String>),
    OldValueBase64(String),
}

impl Shown {
    /// The field for `value`.
    pub fn new(value: Option<&Value>) -> Self {
        text_or_base64(value).map_or_else(Self::ValueBase64, Self::Value)
    }
}

impl ShownOld {
    pub(super) fn new(value: Option<&Value>) -> Self {
        text_or_base64(value).map_or_else(Self::OldValueBase64, Self::OldValue)
    }
}

fn text_or_base64(value: Option<&Value>) -> Result<Option<String>, String> {
    let text = |bytes: &Value| match str::from_utf8(bytes) {
        Ok(text) => Ok(text.to_owned()),
        Err(_) => Err(BASE64_STANDARD.encode(bytes)),
    };
    value.map(text).transpose()
}
