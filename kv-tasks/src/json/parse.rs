//! serde_json checks the text, and this then cuts it into values without reading the numbers.

use super::{Json, Number};
use crate::limits::MAX_JSON_DEPTH;
use serde::de::IgnoredAny;
use std::collections::HashSet;
use std::sync::Arc;

/// How many different member names are kept for sharing.
const SHARED_NAMES: usize = 1024;

pub(crate) enum Malformed {
    Syntax(serde_json::Error),
    /// A `\u` escape is half of a pair.
    Surrogate {
        line: usize,
    },
    TooDeep {
        line: usize,
    },
}

impl Json {
    pub(crate) fn parse(text: &str) -> Result<Self, Malformed> {
        serde_json::from_str::<IgnoredAny>(text).map_err(Malformed::Syntax)?;
        let mut cutter = Cutter {
            text,
            rest: text,
            names: HashSet::new(),
        };
        cutter.value(0)
    }
}

struct Cutter<'a> {
    text: &'a str,
    rest: &'a str,
    names: HashSet<Arc<str>>,
}

impl<'a> Cutter<'a> {
    fn value(&mut self, depth: usize) -> Result<Json, Malformed> {
        Ok(match self.peek() {
            Some(b'[' | b'{') if depth == MAX_JSON_DEPTH => {
                return Err(Malformed::TooDeep { line: self.line() });
            }
            Some(b'[') => Json::Array(self.children(|it| it.value(depth + 1))?.into()),
            Some(b'{') => Json::object(self.children(|it| Ok((it.name()?, it.value(depth + 1)?)))?),
            Some(b'"') => Json::String(self.string()?),
            _ => {
                let end = self.rest.find([',', ']', '}']).unwrap_or(self.rest.len());
                match self.take(end).trim_end() {
                    "null" => Json::Null,
                    "true" => Json::Bool(true),
                    "false" => Json::Bool(false),
                    number => Json::Number(Number::spelt(number)),
                }
            }
        })
    }

    fn children<T>(
        &mut self,
        child: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        let mut children = Vec::new();
        self.take(1);
        while !matches!(self.peek(), Some(b']' | b'}') | None) {
            children.push(child(self)?);
        }
        self.take(1);
        children.shrink_to_fit();
        Ok(children)
    }

    fn name(&mut self) -> Result<Arc<str>, Malformed> {
        let name = self.string()?;
        if let Some(shared) = self.names.get(&name) {
            return Ok(shared.clone());
        }
        if self.names.len() < SHARED_NAMES {
            self.names.insert(name.clone());
        }
        Ok(name)
    }

    fn string(&mut self) -> Result<Arc<str>, Malformed> {
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else {
            return Err(Malformed::Surrogate { line: self.line() });
        };
        self.take(strings.byte_offset());
        Ok(string.into())
    }

    /// The first byte of the next value, or a closing bracket.
    fn peek(&mut self) -> Option<u8> {
        self.rest = (self.rest).trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.rest.bytes().next()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = (self.rest.split_at_checked(bytes)).unwrap_or((self.rest, ""));
        self.rest = rest;
        taken
    }

    fn line(&self) -> usize {
        let read = &self.text[..self.text.len() - self.rest.len()];
        read.split('\n').count()
    }
}
