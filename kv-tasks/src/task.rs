use crate::fields::{Fields, so_far};
use crate::json::Json;
use crate::kinds::{Kind, Plan, trigger};
use crate::report::Branch;
use crate::spelling::abridged;
use crate::template::Template;
use crate::variables::{Root, Variables};
use kv_core::{Error, Result};
use std::sync::Arc;

const NO_LINE: u64 = 0;

/// One task of a flow.
pub(crate) struct Task {
    pub(crate) name: Arc<str>,
    pub(crate) kind: Kind,
    /// Without any, the task gets the execution's first event.
    pub(crate) parents: Vec<Parent>,
    pub(crate) fields: Vec<Given>,
    pub(crate) origin: Arc<str>,
    pub(crate) line: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Parent {
    /// The parent's place in the flow.
    pub(crate) task: usize,
    /// Which output to follow, of a task that has two.
    pub(crate) branch: Branch,
}

/// A field that the flow sets.
pub(crate) struct Given {
    pub(crate) name: &'static str,
    pub(crate) template: Template,
    pub(crate) line: u64,
}

impl Task {
    /// A task outside any flow, whose fields are plain values. Its errors name only the field.
    pub(crate) fn alone(
        kind: Kind,
        fields: impl IntoIterator<Item = (&'static str, Json)>,
    ) -> Self {
        let given = |(name, value)| Given {
            name,
            template: Template::literal(value),
            line: NO_LINE,
        };
        Self {
            name: kind.name().into(),
            kind,
            parents: Vec::new(),
            fields: fields.into_iter().map(given).collect(),
            origin: Arc::default(),
            line: NO_LINE,
        }
    }

    pub(crate) fn given(&self, name: &str) -> Option<&Given> {
        self.fields.iter().find(|given| given.name == name)
    }

    pub(crate) fn reads(&self, root: Root) -> bool {
        self.fields.iter().any(|given| given.template.reads(root))
    }

    /// Finds every mistake that shows with the variables that are known so far. It gives the
    /// plan, if that is known too.
    pub(crate) fn check(&self, variables: &Variables) -> Result<Option<Plan>> {
        let fields = Fields::new(self, variables);
        for field in self.kind.checked_fields() {
            field.check(&fields)?;
        }
        match self.kind {
            Kind::Trigger => so_far(trigger::plan(&fields)).map(|_| None),
            kind => so_far(kind.plan(&fields)).map(Option::flatten),
        }
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        self.blame_at(self.line, error)
    }

    pub(crate) fn blame_field(&self, field: &str, error: Error) -> Error {
        let line = self.given(field).map_or(self.line, |given| given.line);
        self.blame_at(line, error.context(field))
    }

    fn blame_at(&self, line: u64, error: Error) -> Error {
        if self.origin.is_empty() && line == NO_LINE {
            return error;
        }
        let name = abridged(&self.name);
        error.context(format_args!("{}:{line}: task {name:?}", self.origin))
    }
}
