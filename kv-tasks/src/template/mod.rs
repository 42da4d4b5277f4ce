//! A field's value: JSON whose strings are Handlebars templates.

mod bounds;
mod budget;
mod compile;
mod helpers;
mod literals;
mod render;
mod syntax;

use crate::document::{Document, Node, Shape};
use crate::json::Json;
use crate::variables::{Root, Variables};
use kv_core::Result;
use render::Renderer;
use syntax::{Element, Expression};

pub(crate) struct Template {
    part: Part,
    reads: Vec<Root>,
}

enum Part {
    Literal(Json),
    /// Exactly one expression, which keeps its JSON type.
    Expression(Expression),
    Text(Vec<Element>),
    List(Vec<Part>),
    Map(Vec<(String, Part)>),
}

/// A field as a flow writes it.
pub(crate) struct Source<'a> {
    pub(crate) document: Document<'a>,
    /// The name, with which errors start.
    pub(crate) field: &'a str,
    /// Numbers and booleans down to this level become the text that they were written as.
    pub(crate) text_levels: usize,
    /// Whether a leading `=` marks an expression, as it does in n8n.
    pub(crate) marks_expressions: bool,
    /// The tasks whose outputs it may read.
    pub(crate) earlier_tasks: &'a [&'a str],
}

impl Template {
    pub(crate) fn compile(source: &Source<'_>, node: &Node) -> Result<Self> {
        let mut reads = Vec::new();
        let part = source.part(node, 0, &mut reads)?;
        Ok(Self { part, reads })
    }

    /// A value whose strings are no templates.
    pub(crate) fn literal(value: Json) -> Self {
        let (part, reads) = (Part::Literal(value), Vec::new());
        Self { part, reads }
    }

    pub(crate) fn reads(&self, root: Root) -> bool {
        self.reads.contains(&root)
    }

    /// The value, or `None` if it reads a variable that is not known yet.
    pub(crate) fn render(&self, variables: &Variables) -> Option<Result<Json>> {
        let known = self.reads.iter().all(|root| variables.get(*root).is_some());
        known.then(|| self.part.render(&mut Renderer::new(variables.to_json())))
    }
}

impl Source<'_> {
    fn part(&self, node: &Node, level: usize, reads: &mut Vec<Root>) -> Result<Part> {
        let Self {
            document, field, ..
        } = self;
        let fault = |message: String| document.fault(node, format_args!("{field}: {message}"));
        let mut child = |node| self.part(node, level + 1, reads);
        Ok(match &node.value {
            Shape::List(items) => Part::List(items.iter().map(child).collect::<Result<_>>()?),
            Shape::Map(members) => Part::Map(
                (members.iter())
                    .map(|(key, node)| Ok((key.value.clone(), child(node)?)))
                    .collect::<Result<_>>()?,
            ),
            Shape::Text(text) => {
                let has_tags = text.contains("{{");
                // n8n's fields are flat, so plain text inside a list or map is not from there.
                let marked = self.marks_expressions && (level == 0 || has_tags);
                let text = text.strip_prefix('=').filter(|_| marked).unwrap_or(text);
                match has_tags {
                    true => compile::compile(text, self.earlier_tasks, reads).map_err(fault)?,
                    false => Part::Literal(text.into()),
                }
            }
            _ => Part::Literal(match document.scalar_text(node) {
                Some(text) if level < self.text_levels => text.into(),
                _ => document.scalar_json(node).ok_or_else(|| {
                    fault("JSON cannot hold this number: put it in quotes".into())
                })?,
            }),
        })
    }
}

impl Part {
    fn render<'a>(&'a self, renderer: &mut Renderer<'a>) -> Result<Json> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Expression(expression) => renderer.value(expression),
            Self::Text(elements) => renderer.text(elements).map(Json::from),
            Self::List(items) => items.iter().map(|item| item.render(renderer)).collect(),
            Self::Map(members) => (members.iter())
                .map(|(key, part)| Ok((key.as_str(), part.render(renderer)?)))
                .collect::<Result<Vec<_>>>()
                .map(Json::object),
        }
    }
}
