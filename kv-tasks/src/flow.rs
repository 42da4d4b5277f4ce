use crate::document::Document;
use crate::input::{check_size, read_text, unreadable, without_bom};
use crate::kinds::Kind;
use crate::limits::MAX_FLOW_BYTES;
use crate::loader;
use crate::task::Task;
use kv_core::{Error, Result};
use std::fmt;
use std::fs::File;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

/// A checked list of tasks, for a [`Runner`](crate::Runner). It is cheap to clone.
///
/// A flow is YAML or JSON: a list of `KIND: {fields}`, bare or under `flow.tasks`. Loading finds
/// every mistake that does not depend on a variable, and names the file, line and field.
#[derive(Clone)]
pub struct Flow {
    name: Option<Arc<str>>,
    tasks: Arc<[Task]>,
}

impl Flow {
    /// Loads a flow file. It blocks while it reads.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let origin = path.as_ref().display().to_string();
        let file = File::open(path).map_err(|cause| unreadable(&origin, &cause))?;
        Self::from_text(&read_text(file, &origin, MAX_FLOW_BYTES)?, &origin)
    }

    /// Loads a flow from text. Errors start with `origin`, in place of a file's name.
    pub fn from_text(text: &str, origin: &str) -> Result<Self> {
        check_size(text.len(), origin, MAX_FLOW_BYTES)?;
        let text = without_bom(text);
        let (name, tasks) = loader::load(Document { origin, text })?;
        Ok(Self {
            name: name.map(Arc::from),
            tasks: tasks.into(),
        })
    }

    /// `flow.name`, which is the default workflow id.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether the flow starts with a `kv_storage_trigger`, and so runs until it is stopped.
    pub fn has_trigger(&self) -> bool {
        self.trigger().is_some()
    }

    pub(crate) fn trigger(&self) -> Option<&Task> {
        self.tasks.first().filter(|task| task.kind == Kind::Trigger)
    }

    pub(crate) fn tasks(&self) -> &[Task] {
        &self.tasks
    }
}

impl FromStr for Flow {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_text(text, "flow")
    }
}

/// A flow can be a part of a larger configuration. Line numbers in errors then count within the
/// flow's pretty-printed JSON, and numbers are as exact as the deserializer gives them.
impl<'de> serde::Deserialize<'de> for Flow {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = serde_json::Value::deserialize(deserializer)?;
        format!("{json:#}")
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

/// It leaves out the fields, which may hold passwords.
impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks: Vec<_> = self.tasks.iter().map(|task| &task.name).collect();
        let mut fields = f.debug_struct("Flow");
        fields
            .field("name", &self.name)
            .field("tasks", &tasks)
            .finish()
    }
}
