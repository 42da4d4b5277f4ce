//! A YAML or JSON text as a tree that knows its line numbers.

use crate::json::{Json, Number};
use crate::limits::{MAX_ALIASES, MAX_FLOW_BYTES, MAX_FLOW_DEPTH, MAX_FLOW_NODES};
use crate::slips;
use crate::spelling::abridged;
use kv_core::{Error, Result};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};
use std::fmt;

/// How the parser starts to say that nesting is too deep.
const TOO_DEEP: &str = "recursion limit";

pub(crate) type Node = Spanned<Shape>;
pub(crate) type Member = (Spanned<String>, Node);

pub(crate) enum Shape {
    Null,
    Text(String),
    Bool(bool),
    /// As the parser read it, which may be rounded.
    Number(String),
    List(Vec<Node>),
    Map(Vec<Member>),
}

/// A flow's text, and the name under which errors mention it.
#[derive(Clone, Copy)]
pub(crate) struct Document<'a> {
    pub(crate) origin: &'a str,
    pub(crate) text: &'a str,
}

impl Document<'_> {
    pub(crate) fn parse(self) -> Result<Node> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_FLOW_DEPTH,
                max_aliases: MAX_ALIASES,
                max_nodes: MAX_FLOW_NODES,
                max_total_scalar_bytes: MAX_FLOW_BYTES,
                enforce_alias_anchor_ratio: false,
            },
            // `no` and `007` are text, as in YAML 1.2 and JSON.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            allow_numeric_underscores: false,
            // `1e999` is a number like any other, and only its spelling is used.
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            // The lines around an error may hold a password.
            with_snippet: false,
        };
        serde_saphyr::from_str_with_options(self.text, options)
            .map_err(|error| self.explain(&error))
    }

    fn explain(self, error: &serde_saphyr::Error) -> Error {
        let line = error.location().map_or(1, |at| at.line().max(1));
        let limit = |limit: usize, of: &str| format!("the flow is past the limit of {limit} {of}");
        let mut message = match error.budget_breach() {
            Some(BudgetBreach::Depth { .. }) => limit(MAX_FLOW_DEPTH, "levels of nesting"),
            Some(BudgetBreach::Aliases { .. }) => limit(MAX_ALIASES, "aliases"),
            Some(BudgetBreach::Nodes { .. }) => limit(MAX_FLOW_NODES, "nodes, aliases expanded"),
            Some(BudgetBreach::ScalarBytes { .. }) => {
                limit(MAX_FLOW_BYTES, "bytes, aliases expanded")
            }
            _ => abridged(error.render_with_formatter(&UserMessageFormatter)),
        };
        // The scanner reads ahead, and so may reach its own, higher bound first.
        if message.starts_with(TOO_DEEP) {
            message = limit(MAX_FLOW_DEPTH, "levels of nesting");
        }
        let hint = slips::hint(self.text, line as usize, slips::in_flow);
        Error::invalid(format!("{}:{line}: {message}{hint}", self.origin))
    }

    /// An error that points at `at`.
    pub(crate) fn fault<T>(self, at: &Spanned<T>, message: impl fmt::Display) -> Error {
        Error::invalid(format!("{}:{}: {message}", self.origin, line(at)))
    }

    /// A scalar as text. A number keeps its spelling, so that `1.10` does not become `1.1`.
    pub(crate) fn scalar_text(self, node: &Node) -> Option<String> {
        let span = node.defined.span();
        let range = span.byte_offset().zip(span.byte_len());
        let written = range.and_then(|(at, len)| self.text.get(at as usize..(at + len) as usize));
        match &node.value {
            Shape::Text(text) => Some(text.clone()),
            Shape::Bool(flag) => Some(written.map_or_else(|| flag.to_string(), str::to_owned)),
            Shape::Number(parsed) => Some(written.unwrap_or(parsed).to_owned()),
            Shape::Null | Shape::List(_) | Shape::Map(_) => None,
        }
    }

    /// A scalar as JSON, which has no `.inf` or `.nan`.
    pub(crate) fn scalar_json(self, node: &Node) -> Option<Json> {
        match &node.value {
            Shape::Null => Some(Json::Null),
            Shape::Text(text) => Some(text.as_str().into()),
            Shape::Bool(flag) => Some((*flag).into()),
            Shape::Number(parsed) => Number::from_decimal(&self.scalar_text(node)?)
                .or_else(|| Number::from_decimal(parsed))
                .map(Json::Number),
            Shape::List(_) | Shape::Map(_) => None,
        }
    }
}

pub(crate) fn line<T>(at: &Spanned<T>) -> u64 {
    at.referenced.line().max(1)
}

pub(crate) fn member<'a>(members: &'a [Member], name: &str) -> Option<&'a Node> {
    let found = members.iter().find(|(key, _)| key.value == name);
    found.map(|(_, node)| node).filter(|node| !is_null(node))
}

pub(crate) fn is_null(node: &Node) -> bool {
    matches!(node.value, Shape::Null)
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Shape, E> {
        Ok(Shape::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Shape, E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Shape, E> {
        Ok(Shape::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Shape, E> {
        Ok(Shape::Number(value.to_string()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Shape, E> {
        Ok(Shape::Number(value.to_string()))
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Shape, E> {
        Ok(Shape::Number(value.to_string()))
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Shape, E> {
        Ok(Shape::Number(value.to_string()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Shape, E> {
        Ok(Shape::Number(value.to_string()))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Shape, E> {
        Ok(Shape::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Shape, A::Error> {
        let members = std::iter::from_fn(|| members.next_entry().transpose());
        members.collect::<Result<_, _>>().map(Shape::Map)
    }
}
