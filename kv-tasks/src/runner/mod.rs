mod triggered;

use crate::Data;
use crate::execution::Execution;
use crate::fields::Fields;
use crate::flow::Flow;
use crate::json::{Json, json};
use crate::kinds::Kind;
use crate::kinds::concurrency_lock::{self, Grants};
use crate::report::{Ending, Report, TaskRun};
use crate::stores::{Place, Stores};
use crate::supervisor::{Interruptible, Interruption, Supervisor};
use crate::task::Task;
use crate::variables::{Root, Variables};
use futures::{FutureExt, future};
use kv_core::{Error, Result, Scope, StoreId};
use serde_json::Value;
use std::collections::HashSet;
use std::fmt;
use std::ops::ControlFlow;

/// Runs a [`Flow`] on some [`Stores`], any number of times.
///
/// Before the first task runs, every task is checked as far as the environment, the ids and the
/// event allow, and the stores are opened. A failed task ends the run with its error, after the
/// locks that its execution took are released.
#[derive(Clone)]
#[must_use = "a runner does nothing until it is run"]
pub struct Runner {
    flow: Flow,
    stores: Stores,
    data: Json,
    meta: Json,
    env: Option<Json>,
    workflow_id: Option<String>,
    execution_id: Option<String>,
    test_mode: bool,
}

impl Runner {
    /// A runner for `flow`. `stores` may be a [`Store`](kv_core::Store).
    pub fn new(flow: Flow, stores: impl Into<Stores>) -> Self {
        Self {
            workflow_id: flow.name().map(str::to_owned),
            flow,
            stores: stores.into(),
            data: json!({}),
            meta: json!({}),
            env: None,
            execution_id: None,
            test_mode: false,
        }
    }

    /// The first event's data, which is also `input`. The default is `{}`.
    ///
    /// In a flow with a trigger, only the trigger's own fields see it.
    pub fn event(self, data: Value) -> Self {
        self.exact_event(data.into())
    }

    /// Like [`Self::event`], for data whose numbers keep their spelling.
    pub fn exact_event(mut self, data: Data) -> Self {
        self.data = data.0;
        self
    }

    /// `event.meta`, which every task sees unchanged. The default is `{}`.
    pub fn meta(mut self, meta: Value) -> Self {
        self.meta = meta.into();
        self
    }

    /// What templates see as `env`, in place of the process's environment.
    pub fn env(
        mut self,
        env: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let env = (env.into_iter()).map(|(name, value)| (name.into(), Json::from(value.into())));
        self.env = Some(Json::object(env));
        self
    }

    /// The workflow id, in place of `flow.name`.
    pub fn workflow_id(mut self, id: impl Into<String>) -> Self {
        self.workflow_id = Some(id.into());
        self
    }

    /// The execution id, in place of a random one for each execution.
    pub fn execution_id(mut self, id: impl Into<String>) -> Self {
        self.execution_id = Some(id.into());
        self
    }

    /// Whether this is a trial, in which locks with `ignore_in_test_mode` are bypassed.
    pub fn test_mode(mut self, test_mode: bool) -> Self {
        self.test_mode = test_mode;
        self
    }

    /// Finds what a run would find before its first task, but opens no store.
    pub fn check(&self) -> Result<()> {
        let variables = self.variables()?;
        match self.flow.trigger() {
            Some(trigger) => self.prepare(trigger, variables).map(drop),
            None => (self
                .execution(variables, self.data.clone(), self.meta.clone())
                .check())
            .map(drop),
        }
    }

    /// Runs the flow once, and gives what each task gave, in order.
    ///
    /// A flow with a trigger has no end and is refused: use [`Self::run_until`].
    pub async fn run(&self) -> Result<Vec<TaskRun>> {
        if let Some(trigger) = self.flow.trigger() {
            return Err(trigger.blame(Error::invalid("a trigger has no end: use run_until")));
        }
        let mut runs = Vec::new();
        let collect = |report| {
            if let Report::Ran(run) = report {
                runs.push(run);
            }
        };
        self.run_until(future::pending::<()>(), collect).await?;
        Ok(runs)
    }

    /// Runs the flow, once or for each event of its trigger, and tells `observe` as it goes.
    ///
    /// When `stop` completes, the run ends after the task in hand or, with a trigger, the execution
    /// in hand. A wait for an event or a retry ends at once. An execution that is cut short
    /// releases its locks, whereas dropping this future leaves them until their TTL ends.
    pub async fn run_until(
        &self,
        stop: impl Future + Send,
        mut observe: impl FnMut(Report) + Send,
    ) -> Result<Ending> {
        let observe = |report: Report<Data>| {
            observe(report.into());
            future::ready(ControlFlow::Continue(()))
        };
        self.run_exact(stop, observe).await
    }

    /// Like [`Self::run_until`], with outputs as [`Data`] and an observer that the run waits for.
    ///
    /// If the observer gives `Break`, the run ends there as stopped. The event of a triggered
    /// execution that is cut short in this way comes again.
    pub async fn run_exact<F>(
        &self,
        stop: impl Future + Send,
        mut observe: impl FnMut(Report<Data>) -> F + Send,
    ) -> Result<Ending>
    where
        F: Future<Output = ControlFlow<()>> + Send,
    {
        let stop = Box::pin(async { drop(stop.await) });
        let observe = Box::new(move |report| observe(report).boxed());
        let mut supervisor = Supervisor::new(stop, observe);
        let ran = match self.flow.trigger() {
            Some(trigger) => self.run_for_events(trigger, &mut supervisor).await,
            None => self.run_once(&mut supervisor).await,
        };
        match ran {
            Ok(()) => Ok(Ending::Completed),
            Err(Interruption::Stopped) => Ok(Ending::Stopped),
            Err(Interruption::Failed(error)) => Err(error),
        }
    }

    async fn run_once(&self, supervisor: &mut Supervisor<'_>) -> Interruptible<()> {
        let mut execution = self.execution(self.variables()?, self.data.clone(), self.meta.clone());
        supervisor
            .unless_stopped(self.open(execution.check()?))
            .await??;
        execution.run(supervisor).await
    }

    /// Finds wrong URLs and credentials before anything is written. A store that is down is left
    /// to its tasks' retries.
    async fn open(&self, places: Vec<(&Task, Place)>) -> Result<()> {
        let mut tried = HashSet::new();
        for (task, place) in &places {
            // The other lock operations mostly use the store of their check.
            let needed = task.kind != Kind::ConcurrencyLock || concurrency_lock::may_branch(task);
            let creates_bucket = (task.kind).creates_bucket(&Fields::new(task, &Variables::none()));
            if needed
                && tried.insert((place, creates_bucket))
                && let Err(error) = self.stores.reach(place, creates_bucket).await
                && !error.is_transient()
            {
                return Err(task.blame(error));
            }
        }
        Ok(())
    }

    /// The variables that are the same throughout the run.
    fn variables(&self) -> Result<Variables> {
        let mut variables = Variables::none();
        variables.set(Root::Env, self.env.clone().unwrap_or_else(process_env));
        variables.set(Root::Store, self.stores.variable());
        variables.set(Root::Workflow, json!({}));
        if let Some(id) = &self.workflow_id {
            Scope::workflow(id).map_err(|error| error.context("bad workflow id"))?;
            variables.set(Root::Workflow, json!({"id": id}));
        }
        if let Some(id) = &self.execution_id {
            Scope::execution(id).map_err(|error| error.context("bad execution id"))?;
            variables.set(Root::Execution, json!({"id": id}));
        }
        Ok(variables)
    }

    fn execution(&self, mut variables: Variables, data: Json, meta: Json) -> Execution<'_> {
        if self.execution_id.is_none() {
            let [high, low] = [(); 2].map(|()| StoreId::random().get());
            variables.set(
                Root::Execution,
                json!({"id": format!("{high:016x}{low:016x}")}),
            );
        }
        let grants = Grants::new(self.test_mode);
        Execution::new(&self.flow, &self.stores, variables, (data, meta), grants)
    }
}

fn process_env() -> Json {
    let text = std::ffi::OsString::into_string;
    let env = std::env::vars_os();
    Json::object(env.filter_map(|(name, value)| Some((text(name).ok()?, text(value).ok()?.into()))))
}

/// It leaves out the event and the environment.
impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("flow", &self.flow)
            .field("stores", &self.stores)
            .field("workflow_id", &self.workflow_id)
            .field("test_mode", &self.test_mode)
            .finish_non_exhaustive()
    }
}
