use crate::Data;
use kv_core::Error;
use serde::Serialize;
use serde_json::Value;
use std::fmt;
use std::time::Duration;

/// What a run tells its observer. Outputs are [`Value`]s, or [`Data`] in an
/// [exact run](crate::Runner::run_exact).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Report<Output = Value> {
    /// The flow's trigger has subscribed: it misses no later write.
    Listening,
    /// A task has run.
    Ran(TaskRun<Output>),
    /// A task failed, and will be tried again.
    #[non_exhaustive]
    Retrying {
        /// The failure. Its message names the task.
        error: Error,
        /// How long until the next attempt.
        delay: Duration,
    },
    /// An execution failed, and its trigger has `on_error: skip`.
    #[non_exhaustive]
    Skipped {
        /// The failure. Its message names the event's key and the task.
        error: Error,
    },
}

impl From<Report<Data>> for Report {
    fn from(report: Report<Data>) -> Self {
        match report {
            Report::Listening => Self::Listening,
            Report::Ran(run) => Self::Ran(TaskRun {
                task: run.task,
                output: run.output.into(),
                branch: run.branch,
            }),
            Report::Retrying { error, delay } => Self::Retrying { error, delay },
            Report::Skipped { error } => Self::Skipped { error },
        }
    }
}

/// One run of one task. It serializes as `{task, output, branch?}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskRun<Output = Value> {
    /// The task's name.
    pub task: String,
    /// What it gave.
    pub output: Output,
    /// Which output a lock check took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<Branch>,
}

/// The two outputs of a lock check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Branch {
    /// The check took the lock, or bypassed it.
    Idle,
    /// Someone else holds the lock.
    Running,
}

impl Branch {
    pub(crate) const ALL: [Self; 2] = [Self::Idle, Self::Running];

    /// The name that `depends_on` uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
        }
    }
}

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How a run ended, if not with an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Every task that had an event has run.
    Completed,
    /// It was told to stop.
    Stopped,
}
