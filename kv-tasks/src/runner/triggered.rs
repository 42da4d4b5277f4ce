//! Running a flow once for each event of its trigger.

use super::Runner;
use crate::execution;
use crate::fields::Fields;
use crate::json::json;
use crate::kinds::trigger::{self, OnError};
use crate::report::Report;
use crate::retry::{RETRY, Retry};
use crate::stores::Place;
use crate::supervisor::{Interruptible, Interruption, Supervisor};
use crate::task::Task;
use crate::variables::{Root, Variables};
use crate::view::View;
use kv_core::{Error, ErrorKind, Event, Result};
use kv_events::{Checkpoint, Events};

impl Runner {
    pub(super) async fn run_for_events(
        &self,
        task: &Task,
        supervisor: &mut Supervisor<'_>,
    ) -> Interruptible<()> {
        let variables = self.variables()?;
        let (mut events, on_error) = self.subscribe(task, variables.clone(), supervisor).await?;
        supervisor.report(Report::Listening).await?;
        let blame = |error| blame_trigger(task, error);
        while let Ok(event) = supervisor.unless_stopped(events.recv()).await {
            let mut event = event.map_err(blame)?;
            self.run_for(&event, &variables, on_error, supervisor)
                .await?;
            // A stop waits for the rest of a transaction, which would otherwise come again whole.
            while !event.ends_commit() {
                event = events.recv().await.map_err(blame)?;
                self.run_for(&event, &variables, on_error, supervisor)
                    .await?;
            }
            (events.commit_until(supervisor.stopped()).await).map_err(blame)?;
        }
        events.close().await;
        Err(Interruption::Stopped)
    }

    async fn run_for(
        &self,
        event: &Event,
        variables: &Variables,
        on_error: OnError,
        supervisor: &mut Supervisor<'_>,
    ) -> Interruptible<()> {
        let meta = self.meta.overlaid(&trigger::meta(event));
        let mut execution =
            self.execution(variables.clone(), trigger::data(event, &View::Flow), meta);
        let ran = match execution.check() {
            Ok(_) => execution.run(supervisor).await,
            Err(error) => Err(error.into()),
        };
        let error = match ran {
            Err(Interruption::Failed(error)) if trigger::would_fail_again(&error) => error,
            ran => return ran,
        };
        let (key, scope) = (kv_core::quote(event.key()), event.scope());
        let which = format!("the event for {key} in {scope}");
        match on_error {
            OnError::Skip => {
                let error = error.context(format_args!("skipped {which}"));
                supervisor.report(Report::Skipped { error }).await
            }
            OnError::Fail => {
                let advice = format!("to go past {which}, give the trigger on_error: skip");
                Err(Error::new(error.kind(), format!("{error}; {advice}")).into())
            }
        }
    }

    /// Checks a flow that starts with the trigger `task`.
    pub(super) fn prepare(&self, task: &Task, mut variables: Variables) -> Result<Prepared<'_>> {
        let mut places = Vec::new();
        for task in self.flow.tasks() {
            places.extend(
                execution::check(task, &self.stores, &variables)?.map(|place| (task, place)),
            );
        }
        variables.set(Root::Input, self.data.clone());
        variables.set(Root::Event, execution::event(&self.data, &self.meta));
        variables.set(Root::Tasks, json!({}));
        // Like any other variable that is not set, `execution.id` is then an error with its line.
        if self.execution_id.is_none() {
            variables.set(Root::Execution, json!({}));
        }
        let fields = Fields::new(task, &variables);
        Ok(Prepared {
            source: trigger::plan(&fields)?,
            place: self.stores.place(task.kind, &fields)?,
            retry: fields.get(&RETRY)?.unwrap_or_default(),
            places,
        })
    }

    async fn subscribe(
        &self,
        task: &Task,
        variables: Variables,
        supervisor: &mut Supervisor<'_>,
    ) -> Interruptible<(Events, OnError)> {
        let prepared = self.prepare(task, variables)?;
        let (source, place) = (prepared.source, prepared.place);
        let mut delays = prepared.retry.delays();
        (supervisor.unless_stopped(self.open(prepared.places)).await)??;
        loop {
            let subscribe = async {
                source
                    .subscribe(&self.stores.connect(&place).await?, None)
                    .await
            };
            match supervisor.unless_stopped(subscribe).await? {
                Ok(events) => return Ok((events, source.on_error)),
                Err(error) if error.kind() == ErrorKind::Lagged => {
                    return Err(blame_trigger(task, error).into());
                }
                Err(error) => supervisor.back_off(task, error, &mut delays)?.await?,
            }
        }
    }
}

/// A trigger that is ready to subscribe.
pub(super) struct Prepared<'a> {
    source: trigger::Source,
    place: Place,
    retry: Retry,
    /// The stores of all the flow's tasks, as far as they are known.
    places: Vec<(&'a Task, Place)>,
}

fn blame_trigger(task: &Task, error: Error) -> Error {
    if error.kind() != ErrorKind::Lagged || !trigger::has_checkpoint(task) {
        return task.blame(error);
    }
    let namespace = Checkpoint::NAMESPACE;
    let message =
        format!("{error}; to accept the loss, delete it from the scope namespace:{namespace}");
    task.blame(Error::new(ErrorKind::Lagged, message))
}
