//! A compiled template. Handlebars parses the text, but renders only `serde_json::Value`.

use super::helpers::Helper;
use crate::json::Json;

pub(super) enum Element {
    Text(String),
    Print(Expression),
    Block(Box<Block>),
}

pub(super) struct Block {
    pub(super) kind: BlockKind,
    pub(super) subject: Expression,
    /// The names in `as |value key|`.
    pub(super) parameters: Vec<String>,
    pub(super) body: Vec<Element>,
    pub(super) otherwise: Option<Vec<Element>>,
}

#[derive(Clone, Copy)]
pub(super) enum BlockKind {
    /// Takes the body if the subject's truth is `wanted`.
    If {
        wanted: bool,
        zero_is_true: bool,
    },
    Each,
    With,
}

pub(super) enum Expression {
    Literal(Json),
    Variable(Variable),
    Call(Helper, Vec<Expression>),
}

pub(super) struct Variable {
    pub(super) written: String,
    pub(super) start: Start,
    pub(super) path: Vec<String>,
}

/// Where a variable's path starts.
#[derive(Clone, Copy)]
pub(super) enum Start {
    /// `@root`.
    Root,
    /// The subject of the block that is this many `../` away, or a block's parameter.
    Subject(usize),
    /// `@index` and its like, of the block that is this many `../` away.
    Loop(usize),
}

impl Expression {
    /// What an error calls it.
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Variable(variable) => &variable.written,
            _ => "an expression",
        }
    }
}
