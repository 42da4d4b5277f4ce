//! To and from `serde_json::Value`.

use super::{Decimal, Json, Number};
use serde_json::Value;

/// The most digits that anyone writes for a double.
const DOUBLE_DIGITS: usize = 17;

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Number(number) => Self::Number(Number::spelt(&number.to_string())),
            Value::String(text) => text.into(),
            Value::Array(items) => items.into_iter().collect(),
            Value::Object(map) => Self::object(map.into_iter().map(|(name, it)| (name, it.into()))),
        }
    }
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(Number::Small(small)) => (*small).into(),
            Json::Number(Number::Spelt(spelling)) => {
                unrounded(spelling).map_or_else(|| (**spelling).into(), Self::Number)
            }
            Json::String(text) => (**text).into(),
            Json::Verbatim(text) => Json::parse(text).map_or(Self::Null, |json| Self::from(&json)),
            Json::Array(items) => items.iter().map(Self::from).collect(),
            Json::Object(members) => (members.iter())
                .map(|(name, json)| (&**name, Self::from(json)))
                .collect(),
        }
    }
}

/// The number, if a 64-bit integer holds it or it is the spelling of a double.
fn unrounded(spelling: &str) -> Option<serde_json::Number> {
    let number: serde_json::Number = spelling.parse().ok()?;
    let written = Decimal::of(spelling)?;
    let is_double = spelling.contains(['.', 'e', 'E'])
        && written.significant_digits() <= DOUBLE_DIGITS
        && number.as_f64().is_some_and(f64::is_normal);
    (is_double || Decimal::of(&number.to_string())? == written).then_some(number)
}
