use super::Part;
use super::bounds::{check_depth, check_tags};
use super::helpers::Helper;
use super::literals::Literals;
use super::syntax::{Block, BlockKind, Element, Expression, Start, Variable};
use crate::json::Json;
use crate::spelling::{abridged, unknown};
use crate::variables::Root;
use handlebars::template::{BlockParam, HelperTemplate, Parameter, TemplateElement};
use handlebars::{Path, PathSeg, Template};
use serde_json::Value;

/// The helpers that only choose or repeat a body. Without one they would give an empty string.
const BLOCK_HELPERS: [&str; 5] = ["if", "unless", "each", "with", "raw"];

type Compiled<T> = Result<T, String>;

/// Compiles one string, checks the names in it and notes which variables it reads.
struct Compiler<'a> {
    earlier_tasks: &'a [&'a str],
    reads: &'a mut Vec<Root>,
    literals: Literals<'a>,
    /// Inside `each` and `with`, a name may be relative to anything.
    relative: bool,
}

pub(super) fn compile(text: &str, earlier_tasks: &[&str], reads: &mut Vec<Root>) -> Compiled<Part> {
    check_tags(text)?;
    check_depth(text)?;
    let template = Template::compile(text)
        .map_err(|error| format!("bad template: {}", abridged(error.reason())))?;
    let mut compiler = Compiler {
        earlier_tasks,
        reads,
        literals: Literals::of(text),
        relative: false,
    };
    Ok(match <[_; 1]>::try_from(compiler.elements(&template)?) {
        Ok([Element::Print(expression)]) => Part::Expression(expression),
        Ok(other) => Part::Text(other.into()),
        Err(elements) => Part::Text(elements),
    })
}

impl Compiler<'_> {
    fn elements(&mut self, template: &Template) -> Compiled<Vec<Element>> {
        let mut elements = Vec::new();
        for element in &template.elements {
            elements.push(match element {
                TemplateElement::RawString(text) => Element::Text(text.clone()),
                TemplateElement::Comment(_) => continue,
                TemplateElement::Expression(tag) | TemplateElement::HtmlExpression(tag) => {
                    Element::Print(match tag.params.is_empty() && tag.hash.is_empty() {
                        true => self.expression(&tag.name)?,
                        false => self.call(tag)?,
                    })
                }
                TemplateElement::HelperBlock(block) => Element::Block(self.block(block)?.into()),
                _ => return Err("templates have no partials or decorators".into()),
            });
        }
        Ok(elements)
    }

    fn block(&mut self, tag: &HelperTemplate) -> Compiled<Block> {
        let name = name_of(&tag.name);
        let kind = match name {
            "each" => BlockKind::Each,
            "with" => BlockKind::With,
            _ => BlockKind::If {
                wanted: name != "unless",
                zero_is_true: tag.hash.get("includeZero") == Some(&Parameter::Literal(true.into())),
            },
        };
        let subject = match name {
            "raw" => Expression::Literal(true.into()),
            _ if BLOCK_HELPERS.contains(&name) => (self.arguments(tag)?.into_iter().next())
                .ok_or_else(|| format!("an argument of {name} is missing"))?,
            _ if helper(name)?.is_test() => self.call(tag)?,
            _ => return Err(format!("{name} takes no body")),
        };
        let parameters = match &tag.block_param {
            Some(BlockParam::Single(value)) => vec![name_of(value).into()],
            Some(BlockParam::Pair((value, key))) => {
                vec![name_of(value).into(), name_of(key).into()]
            }
            _ => Vec::new(),
        };
        let outer = self.relative;
        self.relative |= matches!(kind, BlockKind::Each | BlockKind::With);
        let [body, otherwise] = [&tag.template, &tag.inverse]
            .map(|body| body.as_ref().map(|body| self.elements(body)).transpose());
        self.relative = outer;
        Ok(Block {
            kind,
            subject,
            parameters,
            body: body?.unwrap_or_default(),
            otherwise: otherwise?,
        })
    }

    fn call(&mut self, tag: &HelperTemplate) -> Compiled<Expression> {
        let name = name_of(&tag.name);
        if BLOCK_HELPERS.contains(&name) {
            let form = ["{{#", name, " …}}…{{/", name, "}}"].concat();
            return Err(format!("{name} needs a body: write {form}"));
        }
        Ok(Expression::Call(helper(name)?, self.arguments(tag)?))
    }

    fn arguments(&mut self, tag: &HelperTemplate) -> Compiled<Vec<Expression>> {
        tag.params.iter().map(|it| self.expression(it)).collect()
    }

    fn expression(&mut self, parameter: &Parameter) -> Compiled<Expression> {
        let (written, start, path) = match parameter {
            Parameter::Literal(Value::Number(parsed)) => {
                let number = Json::Number(self.literals.next(parsed));
                return Ok(Expression::Literal(number));
            }
            Parameter::Literal(value) => return Ok(Expression::Literal(value.clone().into())),
            Parameter::Subexpression(inner) => match inner.as_element() {
                TemplateElement::Expression(call) => return self.call(call),
                _ => return Err("only a helper's call goes in brackets".into()),
            },
            Parameter::Path(Path::Relative((segments, written))) => {
                let names = segments.iter().filter_map(|segment| match segment {
                    PathSeg::Named(name) => Some(name.clone()),
                    _ => None,
                });
                let path: Vec<_> = names.collect();
                match written.starts_with("@root") {
                    true => (written, Start::Root, path),
                    false => (written, Start::Subject(segments.len() - path.len()), path),
                }
            }
            Parameter::Path(Path::Local((up, name, written))) => {
                (written, Start::Loop(*up), vec![name.clone()])
            }
            Parameter::Name(name) => (name, Start::Subject(0), vec![name.clone()]),
            _ => return Err("it has an expression of an unknown form".into()),
        };
        match self.relative {
            true => self.read(Root::ALL),
            false => self.check_path(&path)?,
        }
        Ok(Expression::Variable(Variable {
            written: written.clone(),
            start,
            path,
        }))
    }

    fn check_path(&mut self, path: &[String]) -> Compiled<()> {
        let mut names = path.iter().map(String::as_str);
        let first = names.next().unwrap_or("this");
        let Some(&root) = Root::ALL.iter().find(|root| root.name() == first) else {
            let roots = Root::ALL.iter().map(|root| root.name());
            return Err(unknown("variable", first, roots));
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

fn helper(name: &str) -> Compiled<Helper> {
    let names = (BLOCK_HELPERS.into_iter()).chain(Helper::all().map(|helper| helper.name));
    let found = Helper::all().find(|helper| helper.name == name);
    found.ok_or_else(|| unknown("helper", name, names))
}

fn name_of(parameter: &Parameter) -> &str {
    parameter.as_name().unwrap_or_default()
}
