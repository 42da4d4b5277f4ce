//! One pass through a flow's tasks.

use crate::fields::{Fields, so_far};
use crate::flow::Flow;
use crate::kinds::concurrency_lock::Grants;
use crate::kinds::{Kind, Plan};
use crate::report::{Branch, Report, TaskRun};
use crate::retry::RETRY;
use crate::stores::{Place, Stores};
use crate::supervisor::{Interruptible, Interruption, Supervisor};
use crate::task::Task;
use crate::variables::{Root, Variables};
use kv_core::{Error, Result};
use serde_json::{Value as Json, json};

pub(crate) struct Execution<'a> {
    flow: &'a Flow,
    stores: &'a Stores,
    variables: Variables,
    first_event: Json,
    emitted: Vec<Emitted>,
    /// For each task, which of its outputs `tasks.NAME` holds.
    shown: Vec<Option<usize>>,
    grants: Grants,
}

/// What one run of a task gave.
struct Emitted {
    task: usize,
    /// The place in `emitted` of the event that the task ran for.
    cause: Option<usize>,
    branch: Branch,
    output: Json,
    /// The next event's data, where that is not the output.
    data: Option<Json>,
}

impl<'a> Execution<'a> {
    /// `variables` holds those that are the same throughout the run.
    pub(crate) fn new(
        flow: &'a Flow,
        stores: &'a Stores,
        mut variables: Variables,
        (data, meta): (Json, Json),
        grants: Grants,
    ) -> Self {
        variables.set(Root::Input, data.clone());
        let mut first_event = json!({});
        (first_event["data"], first_event["meta"]) = (data, meta);
        Self {
            flow,
            stores,
            variables,
            first_event,
            emitted: Vec::new(),
            shown: vec![None; flow.tasks().len()],
            grants,
        }
    }

    /// Finds what is wrong with any task before the first one runs, as far as that does not depend
    /// on outputs. It gives the stores that are known.
    pub(crate) fn check(&mut self) -> Result<Vec<(&'a Task, Place)>> {
        let mut places = Vec::new();
        for task in self
            .flow
            .tasks()
            .iter()
            .filter(|task| task.kind != Kind::Trigger)
        {
            match task.parents.is_empty() {
                true => self.variables.set(Root::Event, self.first_event.clone()),
                false => self.variables.unset(Root::Event),
            }
            places.extend(check(task, self.stores, &self.variables)?.map(|place| (task, place)));
        }
        Ok(places)
    }

    /// Runs the tasks. If it is interrupted, it releases the locks that it took.
    pub(crate) async fn run(mut self, supervisor: &mut Supervisor<'_>) -> Interruptible<()> {
        let Err(interruption) = self.run_tasks(supervisor).await else {
            return Ok(());
        };
        Err(match (interruption, self.grants.release_all().await) {
            (interruption, Ok(())) => interruption,
            (Interruption::Stopped, Err(stuck)) => stuck.into(),
            (Interruption::Failed(error), Err(stuck)) => {
                Error::new(error.kind(), format!("{error}; {stuck}")).into()
            }
        })
    }

    async fn run_tasks(&mut self, supervisor: &mut Supervisor<'_>) -> Interruptible<()> {
        self.variables.set(Root::Tasks, json!({}));
        for (index, task) in self.flow.tasks().iter().enumerate() {
            for cause in self.causes(task) {
                // A triggered execution is seen through, or its event would be handled in part
                // and then again.
                if !self.flow.has_trigger() {
                    supervisor.check_stop()?;
                }
                self.show(cause);
                let (output, branch) = self.run_task(task, supervisor).await?;
                let received = self.variables.slot(Root::Event)["data"].take();
                self.emitted.push(Emitted {
                    task: index,
                    cause,
                    branch: branch.unwrap_or(Branch::Idle),
                    data: (task.kind == Kind::ConcurrencyLock).then(|| overlay(received, &output)),
                    output: output.clone(),
                });
                let task = task.name.clone();
                supervisor.report(Report::Ran(TaskRun {
                    task,
                    output,
                    branch,
                }));
            }
        }
        Ok(())
    }

    /// The events that `task` runs for. `None` is the execution's first.
    fn causes(&self, task: &Task) -> Vec<Option<usize>> {
        if task.parents.is_empty() {
            return vec![None];
        }
        let mut causes = Vec::new();
        for parent in &task.parents {
            let emitted = self.emitted.iter().enumerate();
            let wanted =
                emitted.filter(|(_, it)| it.task == parent.task && it.branch == parent.branch);
            causes.extend(wanted.map(|(place, _)| Some(place)));
        }
        causes
    }

    /// Sets `event` and `tasks`. Of a task that ran several times, the output is the one that led
    /// to this event or else the last.
    fn show(&mut self, cause: Option<usize>) {
        let event = match cause.map(|place| &self.emitted[place]) {
            Some(it) => {
                json!({"data": it.data.as_ref().unwrap_or(&it.output), "meta": self.first_event["meta"]})
            }
            None => self.first_event.clone(),
        };
        self.variables.set(Root::Event, event);

        let lineage = std::iter::successors(cause, |place| self.emitted[*place].cause);
        let mut wanted = vec![None; self.shown.len()];
        for place in (0..self.emitted.len()).chain(lineage) {
            wanted[self.emitted[place].task] = Some(place);
        }
        for ((task, wanted), shown) in self.flow.tasks().iter().zip(&wanted).zip(&self.shown) {
            if let Some(place) = wanted.filter(|_| wanted != shown) {
                self.variables.slot(Root::Tasks)[&task.name] = self.emitted[place].output.clone();
            }
        }
        self.shown = wanted;
    }

    async fn run_task(
        &mut self,
        task: &Task,
        supervisor: &mut Supervisor<'_>,
    ) -> Interruptible<(Json, Option<Branch>)> {
        let fields = Fields::new(task, &self.variables);
        let Some(mut plan) = task.kind.plan(&fields)? else {
            return Ok((self.first_event["data"].clone(), None));
        };
        let place = self.stores.place(task.kind, &fields)?;
        let mut delays = fields.get(&RETRY)?.unwrap_or_default().delays();
        loop {
            match (self.attempt(&mut plan, &place).await, &plan) {
                (Ok(outcome), _) => return Ok(outcome),
                (Err(error), Plan::ConcurrencyLock(lock)) if lock.has_lost(&error) => {
                    return Err(task.blame(error).into());
                }
                (Err(error), _) => supervisor.back_off(task, error, &mut delays).await?,
            }
        }
    }

    async fn attempt(&mut self, plan: &mut Plan, place: &Place) -> Result<(Json, Option<Branch>)> {
        let output = match plan {
            Plan::NatsKvStore(operation) => {
                operation.run(&self.stores.connect(place).await?).await?
            }
            Plan::KvStorage(operation) => operation.run(&self.stores.connect(place).await?).await?,
            Plan::ConcurrencyLock(operation) => {
                return operation.run(self.stores, place, &mut self.grants).await;
            }
        };
        Ok((output, None))
    }
}

/// Checks a task with the variables that are known, and gives its store if that is known.
pub(crate) fn check(task: &Task, stores: &Stores, variables: &Variables) -> Result<Option<Place>> {
    let place = so_far(stores.place(task.kind, &Fields::new(task, variables)))?;
    if let Some(plan) = task.check(variables)? {
        let checked = plan.check_values(stores.max_value_bytes());
        checked.map_err(|error| task.blame(error))?;
    }
    Ok(place)
}

/// `output`'s fields, laid over those of `received` if it has any.
pub(crate) fn overlay(received: Json, output: &Json) -> Json {
    match (received, output) {
        (Json::Object(mut data), Json::Object(fields)) => {
            data.extend(fields.clone());
            data.into()
        }
        _ => output.clone(),
    }
}
