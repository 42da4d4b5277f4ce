use crate::exit::{Failure, Outcome, Status};
use crate::output::{self, Output};
use crate::settings::Settings;
use crate::signals::Interrupts;
use kv_tasks::{Ending, Flow, Precedence, Report, Runner, Stores, TaskRun, read_event};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use tokio::sync::Notify;

/// Run a flow of key-value, trigger and lock tasks
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Prints a line each time a task runs. --store replaces every task's url and credentials_path. A
flow with a trigger runs until it is stopped.

Examples:
  kv run sync-config.yaml
  kv run sync-config.yaml --store redis://localhost --json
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
}

impl Run {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let flow = Flow::from_file(&self.flow)?;
        let endless = flow.has_trigger();
        let runner = self.runner(flow, settings)?;

        let mut interrupts = Interrupts::catch()?;
        let unwritable = Notify::new();
        let mut stopped_with = Status::DONE;
        // A flow that has an end gets there, whether or not anyone reads along.
        let stop = async {
            tokio::select! {
                signal = interrupts.next() => stopped_with = Status::of_signal(signal.as_raw()),
                () = output::reader_left(), if endless => {}
                () = unwritable.notified(), if endless => {}
            }
        };
        let mut printed = Ok(());
        let observe = |report| match report {
            Report::Ran(run) if printed.is_ok() => {
                printed = print(&run, output).inspect_err(|_| unwritable.notify_one());
            }
            Report::Listening => output::note("watching for the trigger's events"),
            Report::Retrying { error, delay, .. } => {
                output::warn(format_args!("{error}; trying again in {delay:.1?}"));
            }
            _ => {}
        };
        match runner.run_until(stop, observe).await? {
            Ending::Stopped if stopped_with != Status::DONE => Ok(stopped_with),
            _ => printed.map(|()| Status::DONE),
        }
    }

    fn runner(self, flow: Flow, settings: &Settings) -> Outcome<Runner> {
        let event = self.event.as_deref().map(load_event).transpose()?;
        let mut runner = Runner::new(flow, stores(settings)?).test_mode(self.test_mode);
        if let Some(data) = event {
            runner = runner.event(data);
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
        Some(_) if settings.store_is_flag => Precedence::Replace,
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

fn load_event(path: &Path) -> Outcome<serde_json::Value> {
    if path == Path::new("-") {
        return Ok(read_event(io::stdin(), "stdin")?);
    }
    let name = path.display().to_string();
    let unreadable = |cause| Failure::bad_input(format_args!("{name}: cannot be read: {cause}"));
    Ok(read_event(File::open(path).map_err(unreadable)?, &name)?)
}

fn print(run: &TaskRun, output: &mut Output) -> Outcome<()> {
    match run.branch {
        _ if output.is_json() => output.json(run)?,
        Some(branch) => output.line(format_args!("{} ({branch}): {}", run.task, run.output))?,
        None => output.line(format_args!("{}: {}", run.task, run.output))?,
    }
    output.flush()
}
