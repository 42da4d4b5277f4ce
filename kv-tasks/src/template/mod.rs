//! A field's value: JSON whose strings are Handlebars templates.

mod budget;
mod compile;
mod render;

use crate::document::{Document, Node, Shape};
use crate::variables::{Root, Variables};
use budget::Budget;
use compile::Compiler;
use handlebars::template::Parameter;
use kv_core::Result;
use serde_json::Value as Json;

pub(crate) struct Template {
    part: Part,
    reads: Vec<Root>,
}

enum Part {
    Literal(Json),
    /// Exactly one expression, which keeps its JSON type.
    Expression(Parameter),
    Text(handlebars::Template),
    List(Vec<Part>),
    Map(Vec<(String, Part)>),
}

impl Template {
    /// Compiles `node`, which may read the outputs of `earlier_tasks`. Numbers and booleans down to
    /// `text_levels` become the text that they were written as. Errors start with `field`.
    pub(crate) fn compile(
        document: Document<'_>,
        node: &Node,
        field: &str,
        text_levels: usize,
        earlier_tasks: &[&str],
    ) -> Result<Self> {
        let mut compiler = Compiler::new(earlier_tasks);
        let part = Part::compile(document, node, field, text_levels, &mut compiler)?;
        let reads = compiler.into_reads();
        Ok(Self { part, reads })
    }

    /// The value, or `None` if it reads a variable that is not known yet.
    pub(crate) fn render(&self, variables: &Variables) -> Option<Result<Json>> {
        let known = self.reads.iter().all(|root| variables.get(*root).is_some());
        known.then(|| self.part.render(variables, &mut Budget::default()))
    }
}

impl Part {
    fn compile(
        document: Document<'_>,
        node: &Node,
        field: &str,
        text_levels: usize,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self> {
        let levels = text_levels.saturating_sub(1);
        let mut child = |node| Self::compile(document, node, field, levels, compiler);
        Ok(match &node.value {
            Shape::List(items) => Self::List(items.iter().map(child).collect::<Result<_>>()?),
            Shape::Map(members) => Self::Map(
                (members.iter())
                    .map(|(key, node)| Ok((key.value.clone(), child(node)?)))
                    .collect::<Result<_>>()?,
            ),
            Shape::Scalar(Json::String(text)) if text.contains("{{") => (compiler.compile(text))
                .map_err(|message| document.fault(node, format_args!("{field}: {message}")))?,
            Shape::Scalar(value) => Self::Literal(match document.scalar_text(node) {
                Some(text) if text_levels > 0 => text.into(),
                _ => value.clone(),
            }),
        })
    }

    fn render(&self, variables: &Variables, budget: &mut Budget) -> Result<Json> {
        match self {
            Self::Literal(value) => Ok(value.clone()),
            Self::Expression(expression) => render::value(expression, variables.context(), budget),
            Self::Text(template) => {
                render::text(template, variables.context(), budget).map(Json::from)
            }
            Self::List(items) => items
                .iter()
                .map(|item| item.render(variables, budget))
                .collect(),
            Self::Map(members) => (members.iter())
                .map(|(key, part)| Ok((key.clone(), part.render(variables, budget)?)))
                .collect(),
        }
    }
}
