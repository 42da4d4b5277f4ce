//! What the tasks of one execution have given, for as long as a later task may read it.

use crate::json::Json;
use crate::limits::MAX_KEPT_OUTPUT_BYTES;
use crate::report::Branch;
use crate::task::Task;
use crate::variables::Root;
use kv_core::{Error, Result};

pub(crate) struct Outputs<'a> {
    tasks: &'a [Task],
    /// For each task, the place of the last one that may read its output.
    last_readers: Vec<usize>,
    runs: Vec<Run>,
}

/// The place of a run among an execution's [`Outputs`].
#[derive(Clone, Copy)]
pub(crate) struct RunId(usize);

/// What one run of a task gave.
pub(crate) struct Emitted {
    pub(crate) task: usize,
    /// The run whose event the task ran for.
    pub(crate) cause: Option<RunId>,
    pub(crate) branch: Branch,
    pub(crate) output: Json,
    /// The next event's data, where that is not the output.
    pub(crate) data: Option<Json>,
}

struct Run {
    emitted: Emitted,
    bytes: usize,
}

impl<'a> Outputs<'a> {
    pub(crate) fn new(tasks: &'a [Task]) -> Self {
        let reads_any = tasks.iter().rposition(|task| task.reads(Root::Tasks));
        let mut last_readers = vec![reads_any.unwrap_or(0); tasks.len()];
        for (reader, task) in tasks.iter().enumerate() {
            for parent in &task.parents {
                last_readers[parent.task] = last_readers[parent.task].max(reader);
            }
        }
        Self {
            tasks,
            last_readers,
            runs: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, emitted: Emitted) -> RunId {
        let data = emitted.data.as_ref().map_or(0, Json::unshared_bytes);
        let bytes = emitted.output.unshared_bytes() + data;
        self.runs.push(Run { emitted, bytes });
        RunId(self.runs.len() - 1)
    }

    /// Drops what neither the task at `next` nor a later one reads, and checks the size of the rest.
    pub(crate) fn make_room(&mut self, next: usize) -> Result<()> {
        for run in &mut self.runs {
            if self.last_readers[run.emitted.task] < next {
                (run.emitted.output, run.emitted.data, run.bytes) = (Json::Null, None, 0);
            }
        }
        let older = self.runs.iter().rev().skip(1);
        if older.map(|run| run.bytes).sum::<usize>() <= MAX_KEPT_OUTPUT_BYTES {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the outputs that it and later tasks read are past the limit of \
             {MAX_KEPT_OUTPUT_BYTES} bytes of memory"
        )))
    }

    /// The runs whose events `task` runs for. `None` is the execution's first event.
    pub(crate) fn causes(&self, task: &Task) -> Vec<Option<RunId>> {
        if task.parents.is_empty() {
            return vec![None];
        }
        let mut causes = Vec::new();
        for parent in &task.parents {
            let emitted = self.runs.iter().map(|run| &run.emitted).enumerate();
            let wanted =
                emitted.filter(|(_, it)| it.task == parent.task && it.branch == parent.branch);
            causes.extend(wanted.map(|(place, _)| Some(RunId(place))));
        }
        causes
    }

    pub(crate) fn output(&self, run: RunId) -> &Json {
        &self.emitted(run).output
    }

    /// What `event.data` holds after a run.
    pub(crate) fn data(&self, run: RunId) -> &Json {
        let emitted = self.emitted(run);
        emitted.data.as_ref().unwrap_or(&emitted.output)
    }

    /// What `tasks` holds. Of a task that ran several times, it has the output that led to `cause`
    /// or else the last.
    pub(crate) fn by_task(&self, cause: Option<RunId>) -> Json {
        let lineage = std::iter::successors(cause, |run| self.emitted(*run).cause);
        let runs = (0..self.runs.len()).map(RunId).chain(lineage);
        let emitted = runs.map(|run| self.emitted(run));
        Json::object(emitted.map(|it| (self.tasks[it.task].name.clone(), it.output.clone())))
    }

    fn emitted(&self, run: RunId) -> &Emitted {
        &self.runs[run.0].emitted
    }
}
