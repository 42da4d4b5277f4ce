//! A task's fields: what they are called, and reading them as far as the variables are known.

use crate::json::Json;
use crate::task::Task;
use crate::variables::{Root, Variables};
use kv_core::{Error, Result};

pub(crate) const NO_WORKFLOW_ID: &str =
    "there is no workflow id: set flow.name, or pass one (--workflow-id)";

/// One field of a kind of task.
pub(crate) struct Field<T> {
    spec: Spec,
    parse: fn(&Json) -> Result<T>,
}

#[derive(Clone, Copy)]
pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) alias: Option<&'static str>,
    /// Down to which level a number is taken as the text that it was written as. At 0 the field
    /// keeps any JSON, null included; otherwise writing null is the same as leaving it out.
    pub(crate) text_levels: usize,
}

impl<T> Field<T> {
    pub(crate) const fn new(name: &'static str, parse: fn(&Json) -> Result<T>) -> Self {
        let spec = Spec {
            name,
            alias: None,
            text_levels: 1,
        };
        Self { spec, parse }
    }

    pub(crate) const fn alias(mut self, alias: &'static str) -> Self {
        self.spec.alias = Some(alias);
        self
    }

    pub(crate) const fn text_levels(mut self, levels: usize) -> Self {
        self.spec.text_levels = levels;
        self
    }
}

/// A [`Field`] of whichever type.
pub(crate) trait AnyField: Sync {
    fn spec(&self) -> Spec;
    fn check(&self, fields: &Fields<'_>) -> Result<()>;
}

impl<T> AnyField for Field<T> {
    fn spec(&self) -> Spec {
        self.spec
    }

    fn check(&self, fields: &Fields<'_>) -> Result<()> {
        so_far(fields.get(self)).map(drop)
    }
}

/// Why a task cannot be planned.
pub(crate) enum Halt {
    /// It reads a variable that is not known yet.
    Pending,
    Failed(Error),
}

pub(crate) type Planned<T> = Result<T, Halt>;

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Pending => Self::invalid("a template reads a variable that is not set"),
            Halt::Failed(error) => error,
        }
    }
}

/// The result if it is known, and otherwise `None`.
pub(crate) fn so_far<T>(planned: Planned<T>) -> Result<Option<T>> {
    match planned {
        Ok(value) => Ok(Some(value)),
        Err(Halt::Pending) => Ok(None),
        Err(Halt::Failed(error)) => Err(error),
    }
}

/// Reads one task's fields. Every error names the file, line, task and field.
pub(crate) struct Fields<'a> {
    task: &'a Task,
    variables: &'a Variables,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(task: &'a Task, variables: &'a Variables) -> Self {
        Self { task, variables }
    }

    pub(crate) fn has(&self, field: &dyn AnyField) -> bool {
        self.task.given(field.spec().name).is_some()
    }

    pub(crate) fn get<T>(&self, field: &Field<T>) -> Planned<Option<T>> {
        let Some(given) = self.task.given(field.spec.name) else {
            return Ok(None);
        };
        let value = given.template.render(self.variables).ok_or(Halt::Pending)?;
        let parsed = value.and_then(|value| (field.parse)(&value));
        parsed.map(Some).map_err(|error| self.blame(field, error))
    }

    pub(crate) fn require<T>(&self, field: &Field<T>) -> Planned<T> {
        self.get(field)?
            .ok_or_else(|| self.fault(field, "is required"))
    }

    /// Checks that fields are there, before reading one of them can halt the planning.
    pub(crate) fn need(&self, fields: &[&dyn AnyField]) -> Planned<()> {
        match fields.iter().find(|field| !self.has(**field)) {
            Some(missing) => Err(self.fault(*missing, "is required")),
            None => Ok(()),
        }
    }

    /// The field or, without it, the member of `event.data` that has its name.
    pub(crate) fn or_event_data<T>(&self, field: &Field<T>) -> Planned<T> {
        if let Some(value) = self.get(field)? {
            return Ok(value);
        }
        let name = field.spec.name;
        let value = self.root(Root::Event)?.get("data");
        let value = value.and_then(|data| data.get(name));
        let missing = || {
            self.fault(
                field,
                format!("is required, as a field or as event.data.{name}"),
            )
        };
        (field.parse)(value.ok_or_else(missing)?).map_err(|error| {
            let error = error.context(format_args!("event.data.{name}"));
            Halt::Failed(self.task.blame(error))
        })
    }

    /// The run's `workflow.id` or `execution.id`, as the default of `field`.
    pub(crate) fn own_id(&self, root: Root, field: &dyn AnyField) -> Planned<String> {
        let id = self.root(root)?.get("id").and_then(Json::as_str);
        id.map(str::to_owned)
            .ok_or_else(|| self.fault(field, NO_WORKFLOW_ID))
    }

    fn root(&self, root: Root) -> Planned<&'a Json> {
        self.variables.get(root).ok_or(Halt::Pending)
    }

    pub(crate) fn fault(&self, field: &dyn AnyField, message: impl Into<String>) -> Halt {
        self.blame(field, Error::invalid(message))
    }

    pub(crate) fn blame(&self, field: &dyn AnyField, error: Error) -> Halt {
        Halt::Failed(self.task.blame_field(field.spec().name, error))
    }
}
