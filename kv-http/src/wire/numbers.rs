//! Whole numbers and durations, which JSON can give as numbers or as text.

use kv_core::{Error, Result, Revision, Ttl, parse_duration};
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize, Serializer};
use std::time::Duration;

/// How revisions, tokens and counts are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    /// As JSON numbers, as the command prints them.
    Plain,
    /// As strings, as the server sends them. JavaScript rounds a number above 2^53.
    Text,
}

impl Numbers {
    pub(crate) fn of(self, number: impl Into<i128>) -> Integer {
        Integer(number.into(), self)
    }

    pub(crate) fn revision(self, revision: Revision) -> Integer {
        self.of(revision.get())
    }
}

/// A revision, token or count in a reply.
#[derive(Debug, Clone, Copy)]
pub struct Integer(i128, Numbers);

impl Integer {
    /// The number, to be written as a string.
    pub fn text(number: impl Into<i128>) -> Self {
        Numbers::Text.of(number)
    }
}

impl Serialize for Integer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.1 {
            Numbers::Plain => serializer.serialize_i128(self.0),
            Numbers::Text => serializer.collect_str(&self.0),
        }
    }
}

/// A whole number that was given as a number or as a string. It is written as a string.
#[derive(Debug, Clone, Copy)]
pub struct GivenInteger(i128);

impl GivenInteger {
    pub(crate) fn new(number: impl Into<i128>) -> Self {
        Self(number.into())
    }

    /// The number, if `T` can hold it.
    pub fn get<T: TryFrom<i128>>(self) -> Result<T> {
        T::try_from(self.0).map_err(|_| Error::invalid(format!("{} is out of range", self.0)))
    }

    pub(crate) fn revision(self) -> Result<Revision> {
        self.get().map(Revision::new)
    }
}

impl From<Revision> for GivenInteger {
    fn from(revision: Revision) -> Self {
        Self::new(revision.get())
    }
}

impl Serialize for GivenInteger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for GivenInteger {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(IntegerVisitor).map(Self)
    }
}

struct IntegerVisitor;

impl de::Visitor<'_> for IntegerVisitor {
    type Value = i128;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a whole number of up to 64 bits")
    }

    fn visit_i64<E>(self, number: i64) -> Result<i128, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<i128, E> {
        Ok(number.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<i128, E> {
        let refuse = |_| E::invalid_value(de::Unexpected::Other(&kv_core::quote(text)), &self);
        text.parse().map_err(refuse)
    }
}

/// A duration: text such as `500ms`, `30s` or `2h`, or a number of seconds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(untagged, expecting = "a duration is text such as \"5m\", or seconds")]
pub enum GivenDuration {
    /// Text such as `30s`.
    #[cfg_attr(feature = "openapi", schema(examples("30s")))]
    Text(String),
    /// Seconds.
    Seconds(f64),
}

impl GivenDuration {
    /// The duration, which may be zero.
    pub fn get(&self) -> Result<Duration> {
        match self {
            Self::Text(text) => parse_duration(text),
            Self::Seconds(seconds) => parse_duration(&seconds.to_string()),
        }
    }

    /// The duration, if it is valid as a time to live.
    pub fn ttl(&self) -> Result<Duration> {
        Ttl::new(self.get()?).map(Ttl::as_duration)
    }
}

impl From<Ttl> for GivenDuration {
    fn from(ttl: Ttl) -> Self {
        Self::Text(format!("{}ms", ttl.as_millis()))
    }
}

#[cfg(feature = "openapi")]
mod schemas {
    use super::{GivenInteger, Integer};
    use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
    use utoipa::{PartialSchema, ToSchema};

    fn whole_number(types: &[Type]) -> RefOr<Schema> {
        let types = utoipa::openapi::schema::SchemaType::from_iter(types.iter().cloned());
        let schema = ObjectBuilder::new().schema_type(types);
        schema.pattern(Some("^[-+]?[0-9]+$")).into()
    }

    impl PartialSchema for Integer {
        fn schema() -> RefOr<Schema> {
            whole_number(&[Type::String])
        }
    }

    impl PartialSchema for GivenInteger {
        fn schema() -> RefOr<Schema> {
            whole_number(&[Type::String, Type::Integer])
        }
    }

    impl ToSchema for Integer {}
    impl ToSchema for GivenInteger {}
}
