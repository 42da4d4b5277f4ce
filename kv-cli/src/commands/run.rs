use crate::exit::{Failure, Outcome, Status};
use crate::output::{self, Output, Record, Shutdown, shown_path};
use crate::settings::Settings;
use futures::FutureExt;
use kv_tasks::{Data, Ending, Flow, Precedence, Report, Runner, Stores, TaskRun};
use serde_json::json;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Run a flow of key-value, trigger and lock tasks
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Prints a line each time a task runs. --store replaces every task's url and credentials_path. A
flow with a trigger runs until it is stopped.

Examples:
  kv run sync-config.yaml
  kv run sync-config.yaml --store redis://localhost --json
  kv run sync-config.yaml --dry-run
  echo '{\"user\": 17}' | kv run count.yaml --event - --workflow-id sign-in")]
pub(crate) struct Run {
    /// The flow file, in YAML or JSON
    flow: PathBuf,
    /// A JSON file that becomes event.data, or - for stdin
    #[arg(long, value_name = "FILE")]
    event: Option<PathBuf>,
    /// The workflow's id [default: the flow's name]
    #[arg(long, value_name = "ID")]
    workflow_id: Option<String>,
    /// The execution's id [default: random, for each event]
    #[arg(long, value_name = "ID")]
    execution_id: Option<String>,
    /// Bypass the locks that have ignore_in_test_mode
    #[arg(long)]
    test_mode: bool,
    /// Check the flow as far as its variables and the event allow, and open no store
    #[arg(long)]
    dry_run: bool,
}

impl Run {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let flow = load_flow(&self.flow)?;
        let (endless, dry_run) = (flow.has_trigger(), self.dry_run);
        let runner = self.runner(flow, settings)?;
        if dry_run {
            runner.check()?;
            return output.answer(Record::of("valid", true), "the flow is valid");
        }
        settings.create_default_folder()?;

        let shutdown = &Shutdown::catch()?;
        let stop = async {
            tokio::select! {
                _ = shutdown.requested() => {}
                () = output::reader_left(), if endless => {}
            }
        };
        let unwritten = &OnceLock::new();
        output.hold_until_flushed();
        let observe = |report| {
            let written = match report {
                Report::Ran(run) => match print(&run, output) {
                    Ok(()) => shutdown.flush(output).boxed(),
                    Err(failure) => async { Err(failure) }.boxed(),
                },
                other => shutdown.note(describe(&other)).boxed(),
            };
            written.map(move |written| {
                let Err(failure) = written else {
                    return ControlFlow::Continue(());
                };
                let _ = unwritten.set(failure);
                // A flow that has an end gets there, whether or not anyone reads along.
                match endless || shutdown.status().is_some() {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            })
        };
        match (runner.run_exact(stop, observe).await?, shutdown.status()) {
            (Ending::Stopped, Some(status)) => Ok(status),
            _ => unwritten.get().cloned().map_or(Ok(Status::DONE), Err),
        }
    }

    fn runner(self, flow: Flow, settings: &Settings) -> Outcome<Runner> {
        let event = self.event.as_deref().map(load_event).transpose()?;
        let mut runner = Runner::new(flow, stores(settings)?).test_mode(self.test_mode);
        if let Some(data) = event {
            runner = runner.exact_event(data);
        }
        if let Some(id) = self.workflow_id {
            runner = runner.workflow_id(id);
        }
        if let Some(id) = self.execution_id {
            runner = runner.execution_id(id);
        }
        Ok(runner)
    }
}

fn stores(settings: &Settings) -> Outcome<Stores> {
    let precedence = match settings.given_url() {
        Some(_) if settings.is_flag("store") => Precedence::Replace,
        Some(_) => Precedence::Exclusive,
        None => Precedence::Fallback,
    };
    let stores = Stores::new(settings.url()?, precedence).map_err(|error| settings.blame(error))?;
    let stores = stores.options(settings.options()?);
    Ok(match &settings.credentials {
        Some(path) => stores.credentials_file(path),
        None => stores,
    })
}

fn load_flow(path: &Path) -> Outcome<Flow> {
    std::fs::metadata(path).map_err(|cause| unreadable(path, &cause))?;
    Ok(Flow::from_file(path)?)
}

fn load_event(path: &Path) -> Outcome<Data> {
    if path == Path::new("-") {
        return Ok(Data::read(io::stdin(), "stdin")?);
    }
    let file = File::open(path).map_err(|cause| unreadable(path, &cause))?;
    Ok(Data::read(file, &shown_path(path))?)
}

fn unreadable(path: &Path, cause: &io::Error) -> Failure {
    let name = shown_path(path);
    Failure::bad_input(format_args!("{name}: cannot be read: {cause}"))
}

fn print(run: &TaskRun<Data>, output: &mut Output) -> Outcome<()> {
    let (task, data) = (&run.task, &run.output);
    match (output.is_json(), run.branch) {
        (true, branch) => {
            let branch = branch.map_or(String::new(), |it| format!(r#","branch":"{it}""#));
            output.json_text(format!(
                r#"{{"task":{},"output":{data}{branch}}}"#,
                json!(task)
            ))
        }
        (false, Some(branch)) => output.line(format_args!("{task} ({branch}): {data}")),
        (false, None) => output.line(format_args!("{task}: {data}")),
    }
}

fn describe(report: &Report<Data>) -> String {
    match report {
        Report::Listening => "watching for the trigger's events".to_owned(),
        Report::Retrying { error, delay, .. } => {
            format!("kv: {error}; trying again in {delay:.1?}")
        }
        Report::Skipped { error, .. } => format!("kv: {error}"),
        other => format!("kv: {other:?}"),
    }
}
