//! The spelling of the numbers in a template's tags, which the Handlebars parser rounds.

use crate::json::Number;
use handlebars::Template;
use handlebars::template::{HelperTemplate, Parameter, TemplateElement};
use std::collections::VecDeque;

/// The numbers that are arguments of helpers, in the order of the text.
#[derive(Default)]
pub(super) struct Literals<'a>(VecDeque<Option<&'a str>>);

impl<'a> Literals<'a> {
    /// Only the parser knows which digits are an argument. So it is given the text again, with
    /// every word that looks like a number replaced by its index.
    pub(super) fn of(text: &'a str) -> Self {
        let mut spellings = Vec::new();
        let mut indexed = String::new();
        for word in text.split_inclusive(char::is_whitespace) {
            let end = word.find(|c: char| c.is_whitespace() || ")~}".contains(c));
            let (start, rest) = word.split_at(end.unwrap_or(word.len()));
            if Number::from_decimal(start).is_some() {
                indexed += &format!("{}{rest}", spellings.len());
                spellings.push(start);
            } else {
                indexed += word;
            }
        }
        let mut indices = Vec::new();
        if let Some(Ok(template)) = (!spellings.is_empty()).then(|| Template::compile(&indexed)) {
            (template.elements.iter()).for_each(|element| collect(element, &mut indices));
        }
        let spelling = |index: Option<u64>| spellings.get(index? as usize).copied();
        Self(indices.into_iter().map(spelling).collect())
    }

    /// The next one, which the parser has read as `parsed`.
    pub(super) fn next(&mut self, parsed: &serde_json::Number) -> Number {
        let spelling = self.0.pop_front().flatten();
        match spelling.filter(|it| it.parse().is_ok_and(|it: serde_json::Number| it == *parsed)) {
            Some(spelling) => Number::spelt(spelling),
            None => Number::spelt(&parsed.to_string()),
        }
    }
}

fn collect(element: &TemplateElement, indices: &mut Vec<Option<u64>>) {
    let tag: &HelperTemplate = match element {
        TemplateElement::Expression(tag)
        | TemplateElement::HtmlExpression(tag)
        | TemplateElement::HelperBlock(tag) => tag,
        _ => return,
    };
    for parameter in [&tag.name].into_iter().chain(&tag.params) {
        match parameter {
            Parameter::Literal(value) if value.is_number() => indices.push(value.as_u64()),
            Parameter::Subexpression(inner) => collect(inner.as_element(), indices),
            _ => {}
        }
    }
    let bodies = tag.template.iter().chain(&tag.inverse);
    (bodies.flat_map(|body| &body.elements)).for_each(|element| collect(element, indices));
}
