//! One pass through a flow's tasks.

use crate::Data;
use crate::fields::{Fields, so_far};
use crate::flow::Flow;
use crate::json::Json;
use crate::kinds::Kind;
use crate::kinds::concurrency_lock::Grants;
use crate::outputs::{Emitted, Outputs, RunId};
use crate::renewal::Setback;
use crate::report::{Branch, Report, TaskRun};
use crate::retry::RETRY;
use crate::stores::{Place, Stores};
use crate::supervisor::{Interruptible, Interruption, Supervisor};
use crate::task::Task;
use crate::variables::{Root, Variables};
use kv_core::{Error, Result};

pub(crate) struct Execution<'a> {
    flow: &'a Flow,
    stores: &'a Stores,
    variables: Variables,
    /// The first event's data.
    input: Json,
    meta: Json,
    outputs: Outputs<'a>,
    grants: Grants,
}

impl<'a> Execution<'a> {
    /// `variables` holds those that are the same throughout the run.
    pub(crate) fn new(
        flow: &'a Flow,
        stores: &'a Stores,
        mut variables: Variables,
        (input, meta): (Json, Json),
        grants: Grants,
    ) -> Self {
        variables.set(Root::Input, input.clone());
        Self {
            flow,
            stores,
            variables,
            input,
            meta,
            outputs: Outputs::new(flow.tasks()),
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
                true => self
                    .variables
                    .set(Root::Event, event(&self.input, &self.meta)),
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
        for (index, task) in self.flow.tasks().iter().enumerate() {
            for cause in self.outputs.causes(task) {
                // A triggered execution is seen through, or its event would be handled in part
                // and then again.
                if !self.flow.has_trigger() {
                    supervisor.check_stop()?;
                }
                (self.outputs.make_room(index)).map_err(|error| task.blame(error))?;
                let received = self.show(cause);
                let (output, branch) = self.run_task(task, supervisor).await?;
                let id = self.outputs.add(Emitted {
                    task: index,
                    cause,
                    branch: branch.unwrap_or(Branch::Idle),
                    data: (task.kind == Kind::ConcurrencyLock).then(|| received.overlaid(&output)),
                    output,
                });
                let run = TaskRun {
                    task: task.name.to_string(),
                    output: Data(self.outputs.output(id).clone()),
                    branch,
                };
                supervisor.report(Report::Ran(run)).await?;
            }
        }
        Ok(())
    }

    /// Sets `event` and `tasks`, and gives the event's data.
    fn show(&mut self, cause: Option<RunId>) -> Json {
        let data = cause.map_or(&self.input, |run| self.outputs.data(run));
        self.variables.set(Root::Event, event(data, &self.meta));
        self.variables.set(Root::Tasks, self.outputs.by_task(cause));
        data.clone()
    }

    async fn run_task(
        &mut self,
        task: &Task,
        supervisor: &mut Supervisor<'_>,
    ) -> Interruptible<(Json, Option<Branch>)> {
        let fields = Fields::new(task, &self.variables);
        let Some(mut plan) = task.kind.plan(&fields)? else {
            return Ok((self.input.clone(), None));
        };
        let place = self.stores.place(task.kind, &fields)?;
        let creates_bucket = task.kind.creates_bucket(&fields);
        let mut delays = fields.get(&RETRY)?.unwrap_or_default().delays();
        let blame = |loss| task.blame(loss);
        loop {
            let attempt = plan.attempt(self.stores, &place, creates_bucket, &mut self.grants);
            let error = match Box::pin(attempt).await {
                Ok(outcome) => return Ok(outcome),
                Err(Setback::Lost(loss)) => return Err(blame(loss).into()),
                Err(Setback::Failed(error)) => error,
            };
            let pause = supervisor.back_off(task, error, &mut delays)?;
            let holdings = self.grants.holdings();
            match plan.needs_locks() {
                true => holdings.while_held(pause).await.map_err(blame)??,
                false => holdings.held_or_not(pause).await?,
            }
        }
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

/// What the variable `event` holds.
pub(crate) fn event(data: &Json, meta: &Json) -> Json {
    Json::object([("data", data.clone()), ("meta", meta.clone())])
}
