use super::Part;
use super::render::{self, HELPERS};
use crate::limits::{MAX_TEMPLATE_DEPTH, MAX_TEMPLATE_TAGS};
use crate::spelling::unknown;
use crate::variables::Root;
use handlebars::template::{HelperTemplate, Parameter, Subexpression, TemplateElement};
use handlebars::{Path, PathSeg, Template};
use std::collections::HashMap;
use std::mem;

/// Compiles a field's strings, checks the names in them and notes which variables they read.
pub(super) struct Compiler<'a> {
    earlier_tasks: &'a [&'a str],
    reads: Vec<Root>,
    /// Inside `each` and `with`, a name may be relative to anything.
    relative: bool,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(earlier_tasks: &'a [&'a str]) -> Self {
        Self {
            earlier_tasks,
            reads: Vec::new(),
            relative: false,
        }
    }

    pub(super) fn into_reads(self) -> Vec<Root> {
        self.reads
    }

    pub(super) fn compile(&mut self, text: &str) -> Result<Part, String> {
        check_tags(text)?;
        check_depth(text)?;
        let mut template =
            Template::compile(text).map_err(|error| format!("bad template: {}", error.reason()))?;
        self.template(&mut template)?;
        if let [TemplateElement::Expression(only) | TemplateElement::HtmlExpression(only)] =
            template.elements.as_mut_slice()
            && let Some(expression) = only.params.pop()
        {
            return Ok(Part::Expression(expression));
        }
        Ok(Part::Text(template))
    }

    fn template(&mut self, template: &mut Template) -> Result<(), String> {
        for mut element in mem::take(&mut template.elements) {
            match &mut element {
                TemplateElement::RawString(_) => {}
                TemplateElement::Comment(_) => continue,
                TemplateElement::Expression(tag) | TemplateElement::HtmlExpression(tag) => {
                    self.expression(tag)?;
                }
                TemplateElement::HelperBlock(block) => {
                    self.block(block)?;
                    template.elements.push(step());
                }
                _ => return Err("templates have no partials or decorators".into()),
            }
            template.elements.push(element);
        }
        Ok(())
    }

    /// Hands the tag's value to our own helper, since Handlebars would print null as nothing and an
    /// object as `[object]`.
    fn expression(&mut self, tag: &mut HelperTemplate) -> Result<(), String> {
        let name = mem::replace(&mut tag.name, Parameter::Name(render::PRINT.into()));
        let (params, hash) = (mem::take(&mut tag.params), mem::take(&mut tag.hash));
        let value = match params.is_empty() && hash.is_empty() {
            true => name,
            false => Parameter::Subexpression(Subexpression::new(name, params, hash)),
        };
        self.parameter(&value)?;
        tag.params.push(value);
        Ok(())
    }

    fn block(&mut self, block: &mut HelperTemplate) -> Result<(), String> {
        self.call(block)?;
        let outer = self.relative;
        self.relative |= matches!(name_of(&block.name), "each" | "with");
        for body in block.template.iter_mut().chain(&mut block.inverse) {
            self.template(body)?;
            body.elements.push(step());
        }
        self.relative = outer;
        Ok(())
    }

    fn inline_call(&mut self, call: &HelperTemplate) -> Result<(), String> {
        let name = name_of(&call.name);
        if render::BLOCK_HELPERS.contains(&name) {
            let form = ["{{#", name, " …}}…{{/", name, "}}"].concat();
            return Err(format!("{name} needs a body: write {form}"));
        }
        self.call(call)
    }

    fn call(&mut self, call: &HelperTemplate) -> Result<(), String> {
        let name = name_of(&call.name);
        if !HELPERS.contains(&name) {
            return Err(unknown("helper", name, HELPERS.iter().copied()));
        }
        let mut arguments = call.params.iter().chain(call.hash.values());
        arguments.try_for_each(|argument| self.parameter(argument))
    }

    fn parameter(&mut self, parameter: &Parameter) -> Result<(), String> {
        match parameter {
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(call) => self.inline_call(call),
                _ => Ok(()),
            },
            Parameter::Path(Path::Relative((segments, _))) if !self.relative => self.path(segments),
            Parameter::Literal(_) => Ok(()),
            _ => {
                self.read(Root::ALL);
                Ok(())
            }
        }
    }

    fn path(&mut self, segments: &[PathSeg]) -> Result<(), String> {
        let mut names = segments.iter().filter_map(|segment| match segment {
            PathSeg::Named(name) => Some(name.as_str()),
            _ => None,
        });
        let first = names.next().unwrap_or("this");
        let Some(&root) = Root::ALL.iter().find(|root| root.name() == first) else {
            return Err(unknown(
                "variable",
                first,
                Root::ALL.iter().map(|root| root.name()),
            ));
        };
        self.read(&[root]);
        let (what, members) = match root {
            Root::Tasks => ("earlier task".into(), Some(self.earlier_tasks)),
            _ => (format!("part of {first}"), root.members()),
        };
        match names.next().zip(members) {
            Some((name, members)) if !members.contains(&name) => {
                Err(unknown(&what, name, members.iter().copied()))
            }
            _ => Ok(()),
        }
    }

    fn read(&mut self, roots: &[Root]) {
        for root in roots {
            if !self.reads.contains(root) {
                self.reads.push(*root);
            }
        }
    }
}

/// An element that prints no text. Its write still counts against the budget, and so bounds loops
/// that print nothing.
fn step() -> TemplateElement {
    let print = Parameter::Name(render::PRINT.into());
    let nothing = Parameter::Literal("".into());
    *Subexpression::new(print, vec![nothing], HashMap::new()).element
}

fn name_of(parameter: &Parameter) -> &str {
    match parameter {
        Parameter::Name(name) | Parameter::Path(Path::Relative((_, name))) => name,
        _ => "",
    }
}

/// The parser rescans the text for each tag's line number, which takes quadratic time.
fn check_tags(text: &str) -> Result<(), String> {
    match text.matches("{{").nth(MAX_TEMPLATE_TAGS) {
        None => Ok(()),
        Some(_) => Err(format!(
            "the template is past the limit of {MAX_TEMPLATE_TAGS} tags"
        )),
    }
}

/// The parser recurses, so nesting is bounded before it starts.
fn check_depth(text: &str) -> Result<(), String> {
    // For each open block: itself, and the `else` clauses chained to it.
    let mut blocks: Vec<usize> = Vec::new();
    for tag in text.split("{{").skip(1) {
        let tag = tag.split("}}").next().unwrap_or(tag);
        let tag = tag.trim_start_matches(|c: char| c == '~' || c.is_whitespace());
        match blocks.last_mut() {
            Some(chain) if tag.starts_with("else") || tag.starts_with('^') => *chain += 1,
            _ if tag.starts_with(['#', '^']) => blocks.push(1),
            _ if tag.starts_with('/') => drop(blocks.pop()),
            _ => {}
        }
        let (mut open, mut deepest) = (0_usize, 0);
        for c in tag.chars() {
            match c {
                '(' | '[' | '{' => open += 1,
                ')' | ']' | '}' => open = open.saturating_sub(1),
                _ => {}
            }
            deepest = deepest.max(open);
        }
        if blocks.iter().sum::<usize>() + deepest > MAX_TEMPLATE_DEPTH {
            return Err(format!(
                "the template is past the limit of {MAX_TEMPLATE_DEPTH} levels of nesting"
            ));
        }
    }
    Ok(())
}
