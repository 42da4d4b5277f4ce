use super::budget::Budget;
use super::helpers::is_true;
use super::syntax::{Block, BlockKind, Element, Expression, Start, Variable};
use crate::fields::NO_WORKFLOW_ID;
use crate::json::{Json, json};
use crate::spelling::abridged;
use kv_core::{Error, Result};

/// Renders the templates of one field.
pub(super) struct Renderer<'a> {
    /// The variables, and then a frame for each `each` or `with` that is open.
    frames: Vec<Frame<'a>>,
    budget: Budget,
}

struct Frame<'a> {
    subject: Json,
    parameters: &'a [String],
    pass: Option<Pass>,
}

/// Where a loop has got to.
#[derive(Clone)]
struct Pass {
    index: usize,
    is_last: bool,
    key: Option<Json>,
}

impl<'a> Renderer<'a> {
    pub(super) fn new(variables: Json) -> Self {
        let root = Frame {
            subject: variables,
            parameters: &[],
            pass: None,
        };
        Self {
            frames: vec![root],
            budget: Budget::default(),
        }
    }

    pub(super) fn value(&mut self, expression: &Expression) -> Result<Json> {
        let value = self.present(expression)?;
        self.budget.spend_on(&value).map(|()| value)
    }

    pub(super) fn text(&mut self, elements: &'a [Element]) -> Result<String> {
        let mut text = String::new();
        self.write(elements, &mut text).map(|()| text)
    }

    fn write(&mut self, elements: &'a [Element], text: &mut String) -> Result<()> {
        for element in elements {
            self.budget.spend_step()?;
            match element {
                Element::Text(literal) => self.append(literal, text)?,
                Element::Print(expression) => match self.present(expression)? {
                    Json::Null => return Err(fault(expression, "is null")),
                    Json::String(string) => self.append(&string, text)?,
                    other => {
                        self.budget.spend_on(&other)?;
                        text.push_str(&other.to_string());
                    }
                },
                Element::Block(block) => self.block(block, text)?,
            }
        }
        Ok(())
    }

    fn append(&mut self, part: &str, text: &mut String) -> Result<()> {
        self.budget.spend_bytes(part.len())?;
        text.push_str(part);
        Ok(())
    }

    fn block(&mut self, block: &'a Block, text: &mut String) -> Result<()> {
        let subject = self.evaluate(&block.subject)?.unwrap_or_default();
        let otherwise = block.otherwise.as_deref();
        match (block.kind, &subject) {
            (
                BlockKind::If {
                    wanted,
                    zero_is_true,
                },
                _,
            ) => {
                let holds = is_true(&subject) || zero_is_true && matches!(subject, Json::Number(_));
                match holds == wanted {
                    true => self.write(&block.body, text),
                    false => self.write(otherwise.unwrap_or_default(), text),
                }
            }
            (BlockKind::With, _) if is_true(&subject) => {
                let pass = self.frame(0).pass.clone();
                self.enter(block, subject, pass, text)
            }
            (BlockKind::Each, Json::Array(items)) if !items.is_empty() => {
                self.repeat(block, items.iter().map(|item| (None, item)), text)
            }
            (BlockKind::Each, Json::Object(members)) if !members.is_empty() => {
                let keyed = (members.iter()).map(|(key, it)| (Some(Json::String(key.clone())), it));
                self.repeat(block, keyed, text)
            }
            (BlockKind::Each, Json::Array(_) | Json::Object(_)) => {
                self.write(otherwise.unwrap_or_default(), text)
            }
            _ => self.write(otherwise.ok_or_else(|| not_set(&block.subject))?, text),
        }
    }

    fn repeat<'j>(
        &mut self,
        block: &'a Block,
        items: impl ExactSizeIterator<Item = (Option<Json>, &'j Json)>,
        text: &mut String,
    ) -> Result<()> {
        let count = items.len();
        for (index, (key, item)) in items.enumerate() {
            let pass = Pass {
                index,
                is_last: index + 1 == count,
                key,
            };
            self.budget.spend_step()?;
            self.enter(block, item.clone(), Some(pass), text)?;
        }
        Ok(())
    }

    fn enter(
        &mut self,
        block: &'a Block,
        subject: Json,
        pass: Option<Pass>,
        text: &mut String,
    ) -> Result<()> {
        self.frames.push(Frame {
            subject,
            parameters: &block.parameters,
            pass,
        });
        let written = self.write(&block.body, text);
        self.frames.pop();
        written
    }

    fn present(&self, expression: &Expression) -> Result<Json> {
        (self.evaluate(expression)?).ok_or_else(|| not_set(expression))
    }

    /// `None` is a variable that is not set.
    fn evaluate(&self, expression: &Expression) -> Result<Option<Json>> {
        match expression {
            Expression::Literal(value) => Ok(Some(value.clone())),
            Expression::Variable(variable) => Ok(self.read(variable)),
            Expression::Call(helper, arguments) => {
                let arguments = arguments.iter().map(|argument| self.evaluate(argument));
                (helper.call(&arguments.collect::<Result<Vec<_>>>()?)).map(Some)
            }
        }
    }

    fn read(&self, variable: &Variable) -> Option<Json> {
        let path = variable.path.as_slice();
        let (start, path) = match variable.start {
            Start::Root => (self.frames[0].subject.clone(), path),
            Start::Loop(up) => return self.frame(up).pass.as_ref()?.read(path.first()?),
            Start::Subject(up) => match path.first().and_then(|name| self.parameter(name)) {
                Some(parameter) => (parameter, &path[1..]),
                None => (self.frame(up).subject.clone(), path),
            },
        };
        let found = path.iter().try_fold(&start, |json, name| json.child(name));
        found.cloned()
    }

    fn parameter(&self, name: &str) -> Option<Json> {
        let mut frames = self.frames.iter().rev();
        frames.find_map(|frame| match frame.parameters {
            [value, ..] if value == name => Some(frame.subject.clone()),
            [_, key] if key == name => {
                let pass = frame.pass.as_ref()?;
                pass.read("key").or_else(|| pass.read("index"))
            }
            _ => None,
        })
    }

    fn frame(&self, up: usize) -> &Frame<'a> {
        &self.frames[self.frames.len().saturating_sub(up + 1)]
    }
}

impl Pass {
    fn read(&self, name: &str) -> Option<Json> {
        match name {
            "index" => Some(json!(self.index)),
            "first" => Some((self.index == 0).into()),
            "last" => Some(self.is_last.into()),
            "key" => self.key.clone(),
            _ => None,
        }
    }
}

fn not_set(expression: &Expression) -> Error {
    match expression.name() {
        "workflow.id" => Error::invalid(NO_WORKFLOW_ID),
        _ => fault(expression, "is not set"),
    }
}

fn fault(expression: &Expression, what: &str) -> Error {
    Error::invalid(format!("{} {what}", abridged(expression.name())))
}
