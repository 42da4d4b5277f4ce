//! One pass through a flow's tasks.

use crate::Data;
use crate::fields::{Fields, so_far};
use crate::flow::Flow;
use crate::json::Json;
use crate::kinds::concurrency_lock::Grants;
use crate::kinds::{Kind, Plan};
use crate::outputs::{Emitted, Outputs, RunId};
use crate::renewal::Holdings;
use crate::report::{Branch, Report, TaskRun};
use crate::retry::RETRY;
use crate::stores::{Place, Stores};
use crate::supervisor::{Interruptible, Interruption, Supervisor};
use crate::task::Task;
use crate::variables::{Root, Variables};
use crate::view::View;
use kv_core::{Error, Result};
use std::pin::pin;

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
        // A lock task changes the grants, so they are renewed only between its attempts.
        let holdings = match plan {
            Plan::ConcurrencyLock(_) => Holdings::default(),
            Plan::NatsKvStore(_) | Plan::KvStorage(_) => self.grants.holdings(),
        };
        let attempts = async {
            loop {
                let error = match self.attempt(&mut plan, &place, creates_bucket).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(error) => error,
                };
                let Plan::ConcurrencyLock(lock) = &plan else {
                    supervisor.back_off(task, error, &mut delays).await?;
                    continue;
                };
                if lock.has_lost(&error) {
                    return Err(task.blame(error).into());
                }
                let mut pause = pin!(supervisor.back_off(task, error, &mut delays));
                match self.grants.holdings().while_held(&mut pause).await {
                    Ok(paused) => paused?,
                    // A release must run whatever became of the other locks.
                    Err(_) if lock.is_release() => pause.await?,
                    Err(loss) => return Err(task.blame(loss).into()),
                }
            }
        };
        let outcome = holdings.while_held(Box::pin(attempts)).await;
        outcome.map_err(|loss| task.blame(loss))?
    }

    async fn attempt(
        &mut self,
        plan: &mut Plan,
        place: &Place,
        creates_bucket: bool,
    ) -> Result<(Json, Option<Branch>)> {
        let store = self.stores.reach(place, creates_bucket);
        let output = match plan {
            Plan::NatsKvStore(operation) => operation.run(&store.await?).await?,
            Plan::KvStorage(operation) => operation.run(&store.await?, &View::Flow).await?,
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

/// What the variable `event` holds.
pub(crate) fn event(data: &Json, meta: &Json) -> Json {
    Json::object([("data", data.clone()), ("meta", meta.clone())])
}
