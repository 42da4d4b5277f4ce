//! Reading one key.

use super::parse_some;
use crate::wire::{self, GivenInteger, given_value};
use base64::prelude::{BASE64_STANDARD, Engine};
use kv_core::{Entry, Result, Scope, Value};
use serde::{Deserialize, Serialize};

/// Bytes in base64, which unlike escaped text has a size that is known beforehand.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub(super) struct Base64(String);

impl Base64 {
    pub(super) fn new(bytes: &[u8]) -> Self {
        Self(BASE64_STANDARD.encode(bytes))
    }

    pub(super) fn parse(self) -> Result<Vec<u8>> {
        given_value(None, Some(&self.0))
    }

    pub(super) fn value(self) -> Result<Value> {
        self.parse().map(Value::from)
    }
}

/// All that a key holds.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub(super) struct Stored {
    value_base64: Base64,
    revision: GivenInteger,
    written_at: String,
    expires_at: Option<String>,
}

impl Stored {
    pub(super) fn new(entry: &Entry) -> Self {
        Self {
            value_base64: Base64::new(entry.value()),
            revision: entry.revision().into(),
            written_at: entry.written_at().to_string(),
            expires_at: entry.expires_at().map(|it| it.to_string()),
        }
    }

    pub(super) fn parse(self) -> Result<Entry> {
        Ok(Entry::new(
            self.value_base64.value()?,
            self.revision.revision()?,
            self.written_at.parse()?,
            parse_some(self.expires_at)?,
        ))
    }
}

/// A key in a scope.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Address {
    #[cfg_attr(feature = "openapi", schema(examples("cluster")))]
    scope: String,
    key: String,
}

impl Address {
    /// The address of `key`.
    pub fn new(scope: &Scope, key: &str) -> Self {
        let (scope, key) = (scope.to_string(), key.to_owned());
        Self { scope, key }
    }

    /// The scope and the key.
    pub fn parse(self) -> Result<(Scope, String)> {
        Ok((wire::scope(&self.scope)?, self.key))
    }
}

/// What a key holds, if anything.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Found {
    // Without this, any JSON object would read as an absent key.
    #[serde(deserialize_with = "Option::deserialize")]
    entry: Option<Stored>,
}

impl Found {
    /// The result of a read.
    pub fn new(entry: Option<&Entry>) -> Self {
        let entry = entry.map(Stored::new);
        Self { entry }
    }

    /// The entry.
    pub fn parse(self) -> Result<Option<Entry>> {
        self.entry.map(Stored::parse).transpose()
    }
}
