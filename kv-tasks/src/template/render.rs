use super::budget::Budget;
use handlebars::template::Parameter;
use handlebars::{
    Context, Handlebars, Helper, HelperResult, Output, PathAndJson, RenderContext, RenderError,
    RenderErrorReason, Renderable, Template,
};
use kv_core::{Error, Result};
use serde_json::Value as Json;
use std::io;
use std::sync::LazyLock;

/// The helpers that a template may call.
pub(super) const HELPERS: &[&str] = &[
    "if", "unless", "each", "with", "lookup", "eq", "ne", "gt", "gte", "lt", "lte", "and", "or",
    "not", "len", "raw",
];

/// Those that only choose or repeat a body. Without one they would give an empty string.
pub(super) const BLOCK_HELPERS: &[&str] = &["if", "unless", "each", "with", "raw"];

/// The helper that prints every expression.
pub(super) const PRINT: &str = "print";

static HANDLEBARS: LazyLock<Handlebars<'static>> = LazyLock::new(|| {
    let mut handlebars = Handlebars::new();
    handlebars.set_strict_mode(true);
    handlebars.register_escape_fn(handlebars::no_escape);
    handlebars.register_helper(PRINT, Box::new(print));
    handlebars
});

pub(super) fn value(
    expression: &Parameter,
    context: &Context,
    budget: &mut Budget,
) -> Result<Json> {
    let value = expression.expand(&HANDLEBARS, context, &mut RenderContext::new(None));
    let value = value.and_then(|value| present(&value).cloned());
    let value = value.map_err(|error| explain(&error))?;
    serde_json::to_writer(budget, &value).map_err(|spent| Error::invalid(spent.to_string()))?;
    Ok(value)
}

pub(super) fn text(template: &Template, context: &Context, budget: &mut Budget) -> Result<String> {
    let mut text = BoundedText(String::new(), budget);
    let rendered = template.render(
        &HANDLEBARS,
        context,
        &mut RenderContext::new(None),
        &mut text,
    );
    rendered.map_err(|error| explain(&error))?;
    Ok(text.0)
}

fn present<'a>(value: &'a PathAndJson<'_>) -> Result<&'a Json, RenderError> {
    match value.is_value_missing() {
        true => Err(RenderError::strict_error(value.relative_path())),
        false => Ok(value.value()),
    }
}

fn print(
    call: &Helper<'_>,
    _: &Handlebars<'_>,
    _: &Context,
    _: &mut RenderContext<'_, '_>,
    output: &mut dyn Output,
) -> HelperResult {
    for value in call.params() {
        match present(value)? {
            Json::String(text) => output.write(text)?,
            Json::Null => {
                let name = value
                    .relative_path()
                    .map_or("an expression", String::as_str);
                return Err(RenderErrorReason::Other(format!("{name} is null")).into());
            }
            other => output.write(&other.to_string())?,
        }
    }
    Ok(())
}

fn explain(error: &RenderError) -> Error {
    Error::invalid(match error.reason() {
        RenderErrorReason::MissingVariable(Some(name)) if name == "workflow.id" => {
            crate::fields::NO_WORKFLOW_ID.into()
        }
        RenderErrorReason::MissingVariable(Some(name)) => format!("{name} is not set"),
        RenderErrorReason::MissingVariable(None) => "a variable is not set".into(),
        RenderErrorReason::ParamNotFoundForIndex(helper, _)
        | RenderErrorReason::ParamNotFoundForName(helper, _) => {
            format!("an argument of {helper} is missing, or is a variable that is not set")
        }
        RenderErrorReason::IOError(cause) => cause.to_string(),
        reason => reason.to_string(),
    })
}

struct BoundedText<'a>(String, &'a mut Budget);

impl Output for BoundedText<'_> {
    fn write(&mut self, text: &str) -> io::Result<()> {
        self.1.spend_step()?;
        self.1.spend_bytes(text.len())?;
        self.0.push_str(text);
        Ok(())
    }
}
