//! The helpers that give a value.

use crate::convert;
use crate::json::{Decimal, Json, json};
use kv_core::{Error, Result};
use std::cmp::Ordering;

#[derive(Clone, Copy)]
pub(super) struct Helper {
    pub(super) name: &'static str,
    function: Function,
}

#[derive(Clone, Copy)]
enum Function {
    Lookup,
    Len,
    Not,
    And,
    Or,
    Equality(bool),
    Order(fn(Ordering) -> bool),
}

const HELPERS: [(&str, Function); 11] = [
    ("lookup", Function::Lookup),
    ("eq", Function::Equality(true)),
    ("ne", Function::Equality(false)),
    ("gt", Function::Order(Ordering::is_gt)),
    ("gte", Function::Order(Ordering::is_ge)),
    ("lt", Function::Order(Ordering::is_lt)),
    ("lte", Function::Order(Ordering::is_le)),
    ("and", Function::And),
    ("or", Function::Or),
    ("not", Function::Not),
    ("len", Function::Len),
];

impl Helper {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (HELPERS.into_iter()).map(|(name, function)| Self { name, function })
    }

    /// Whether it gives true or false, and so can choose between the bodies of a block.
    pub(super) fn is_test(self) -> bool {
        !matches!(self.function, Function::Lookup | Function::Len)
    }

    /// An argument is `None` if it is a variable that is not set.
    pub(super) fn call(self, arguments: &[Option<Json>]) -> Result<Json> {
        let argument = |place: usize| {
            let missing = || {
                Error::invalid(format!(
                    "an argument of {} is missing, or is a variable that is not set",
                    self.name
                ))
            };
            (arguments.get(place).and_then(Option::as_ref)).ok_or_else(missing)
        };
        let holds = |argument: &Option<Json>| argument.as_ref().is_some_and(is_true);
        Ok(match self.function {
            Function::Lookup => {
                let found = argument(0)?.child(&convert::text(argument(1)?)?).cloned();
                found.ok_or_else(|| Error::invalid("what lookup looks for is not set"))?
            }
            Function::Len => json!(len(argument(0)?)),
            Function::Not => (!is_true(argument(0)?)).into(),
            Function::And => arguments.iter().all(holds).into(),
            Function::Or => arguments.iter().any(holds).into(),
            Function::Equality(wanted) => (equal(argument(0)?, argument(1)?) == wanted).into(),
            Function::Order(test) => order(argument(0)?, argument(1)?).is_some_and(test).into(),
        })
    }
}

pub(super) fn is_true(value: &Json) -> bool {
    match value {
        Json::Bool(flag) => *flag,
        Json::Number(number) => !number.is_zero(),
        other => len(other) > 0,
    }
}

fn len(value: &Json) -> usize {
    match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.len(),
        Json::Object(members) => members.len(),
        _ => 0,
    }
}

/// A number, or text that spells one, which is all that `env` can give.
fn decimal(value: &Json) -> Option<Decimal> {
    match value {
        Json::Number(number) => Decimal::of(&number.to_string()),
        Json::String(text) => Decimal::of(text.trim()),
        _ => None,
    }
}

/// Two texts are equal only letter for letter, since `007` and `7` may be different ids.
fn equal(first: &Json, second: &Json) -> bool {
    match (first, second) {
        (Json::Number(_), _) | (_, Json::Number(_)) => {
            first == second || order(first, second) == Some(Ordering::Equal)
        }
        (Json::Bool(flag), other) | (other, Json::Bool(flag)) => {
            convert::flag(other).is_ok_and(|other| other == *flag)
        }
        _ => first == second,
    }
}

fn order(first: &Json, second: &Json) -> Option<Ordering> {
    match (decimal(first).zip(decimal(second)), first, second) {
        (Some((first, second)), ..) => Some(first.cmp(&second)),
        (_, Json::String(first), Json::String(second)) => Some(first.cmp(second)),
        (_, Json::Bool(first), Json::Bool(second)) => Some(first.cmp(second)),
        _ => None,
    }
}
