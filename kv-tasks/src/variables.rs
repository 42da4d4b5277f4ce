use crate::json::Json;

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
pub(crate) struct Variables([Option<Json>; Root::ALL.len()]);

impl Variables {
    pub(crate) fn none() -> Self {
        Self(Default::default())
    }

    pub(crate) fn set(&mut self, root: Root, value: Json) {
        self.0[root as usize] = Some(value);
    }

    pub(crate) fn unset(&mut self, root: Root) {
        self.0[root as usize] = None;
    }

    pub(crate) fn get(&self, root: Root) -> Option<&Json> {
        self.0[root as usize].as_ref()
    }

    /// The roots that are known, as one map.
    pub(crate) fn to_json(&self) -> Json {
        let known = |root: &Root| Some((root.name(), self.get(*root)?.clone()));
        Json::object(Root::ALL.iter().filter_map(known))
    }
}
