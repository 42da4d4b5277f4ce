use handlebars::Context;
use serde_json::{Value as Json, json};

/// The first name of a variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Root {
    Event,
    Input,
    Tasks,
    Env,
    Workflow,
    Execution,
    Store,
}

impl Root {
    pub(crate) const ALL: &[Self] = &[
        Self::Event,
        Self::Input,
        Self::Tasks,
        Self::Env,
        Self::Workflow,
        Self::Execution,
        Self::Store,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Event => "event",
            Self::Input => "input",
            Self::Tasks => "tasks",
            Self::Env => "env",
            Self::Workflow => "workflow",
            Self::Execution => "execution",
            Self::Store => "store",
        }
    }

    /// The names that can follow it, if they are the same in every flow.
    pub(crate) fn members(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Event => Some(&["data", "meta"]),
            Self::Workflow | Self::Execution => Some(&["id"]),
            Self::Store => Some(&["url", "bucket"]),
            Self::Input | Self::Tasks | Self::Env => None,
        }
    }
}

/// What templates can read. A root that is not set is not known yet, which lets a task be checked
/// as far as possible before its turn comes.
#[derive(Clone)]
pub(crate) struct Variables(Context);

impl Variables {
    pub(crate) fn none() -> Self {
        Self(json!({}).into())
    }

    pub(crate) fn set(&mut self, root: Root, value: Json) {
        *self.slot(root) = value;
    }

    pub(crate) fn slot(&mut self, root: Root) -> &mut Json {
        &mut self.0.data_mut()[root.name()]
    }

    pub(crate) fn unset(&mut self, root: Root) {
        if let Json::Object(roots) = self.0.data_mut() {
            roots.remove(root.name());
        }
    }

    pub(crate) fn get(&self, root: Root) -> Option<&Json> {
        self.0.data().get(root.name())
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0
    }
}
