//! `kv checkpoint`.

use crate::exit::{Failure, Outcome, Status};
use crate::output::{Output, Record, counted, print_event};
use crate::parse;
use crate::settings::Settings;
use kv_core::Access;
use kv_events::{CheckpointStatus, Lag};
use std::time::Duration;

/// Inspect and move the places that watches and triggers have saved
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kv checkpoint list
  kv checkpoint skip mailer")]
pub(crate) struct Checkpoint {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show each checkpoint, and how far behind it is
    #[command(after_help = "\
Examples:
  kv checkpoint list --json")]
    List,
    /// Move a checkpoint past its next event, and print that event as `watch` does
    #[command(after_help = "\
The events of one transaction are passed together. Exits 1 if there is none to pass. A subscriber
that is running is superseded, and must be started again.

Examples:
  kv checkpoint skip mailer")]
    Skip {
        /// The checkpoint's name
        #[arg(value_parser = parse::key)]
        name: String,
    },
    /// Move a checkpoint to the present, past every event that it has not handled
    #[command(after_help = "\
A subscriber that is running is superseded, and must be started again.

Examples:
  kv checkpoint reset mailer")]
    Reset {
        /// The checkpoint's name
        #[arg(value_parser = parse::key)]
        name: String,
    },
}

impl Checkpoint {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let open = async |name: &str| {
            let store = settings.require(Access::Existing).await?;
            Ok::<_, Failure>(kv_events::Checkpoint::new(&store, name)?)
        };
        match self.command {
            Command::List => list(settings, output).await,
            Command::Skip { name } => {
                let passed = open(&name).await?.skip().await;
                let passed = passed.map_err(|error| explain(error.into(), &name))?;
                if passed.is_empty() {
                    return Err(Failure::new(
                        Status::NO,
                        format_args!("{name:?} is up to date"),
                    ));
                }
                (passed.iter()).try_for_each(|event| print_event(event, output))?;
                Ok(Status::DONE)
            }
            Command::Reset { name } => {
                let cursor = open(&name).await?.reset().await?;
                let record = Record::of("name", &name).with("cursor", cursor);
                output.answer(record, format_args!("{name:?} is now at the present"))
            }
        }
    }
}

/// One that cannot be read does not hide the others.
async fn list(settings: &Settings, output: &mut Output) -> Outcome {
    let mut outcome = Status::DONE;
    for checkpoint in kv_events::Checkpoint::list(&settings.open_to_read().await?).await? {
        match checkpoint.status().await {
            Ok(Some(status)) => print(checkpoint.name(), &status, output)?,
            Ok(None) => {}
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => outcome = Failure::from(error).report(),
        }
    }
    Ok(outcome)
}

fn print(name: &str, status: &CheckpointStatus, output: &mut Output) -> Outcome<()> {
    let (behind, text) = match status.lag {
        Lag::Behind { events: 0, age } => (Some((0, age)), "up to date".to_owned()),
        Lag::Behind { events, age } => {
            let shown = humantime::format_duration(Duration::from_secs(age.as_secs()));
            let count = counted(events, "event", "events");
            (Some((events, age)), format!("{count} and {shown} behind"))
        }
        Lag::Lost => (
            None,
            "lost: its next events have left the history".to_owned(),
        ),
    };
    let record = Record::of("name", name)
        .with("lost", behind.is_none())
        .with("lag_events", behind.map(|(events, _)| events))
        .with("lag_seconds", behind.map(|(_, age)| age.as_secs_f64()))
        .with("saved_at", status.saved_at)
        .with("cursor", &status.cursor);
    output
        .answer(record, format_args!("{name}: {text}"))
        .map(drop)
}

/// Adds the way out, if the checkpoint has lagged.
pub(super) fn explain(failure: Failure, name: &str) -> Failure {
    match failure.status() {
        Status::LAGGED => failure.and(format_args!(
            "to accept the loss: kv checkpoint reset {name:?}"
        )),
        _ => failure,
    }
}
