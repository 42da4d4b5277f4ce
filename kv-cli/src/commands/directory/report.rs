//! What a sync or a pull changed, or would change.

use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};

#[derive(Debug, clap::Args)]
pub(super) struct Trial {
    /// Report what would change, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Exit 1 if anything would change
    #[arg(long, requires = "dry_run")]
    exit_code: bool,
}

pub(super) struct Report {
    /// What `written` is called.
    pub(super) verb: &'static str,
    pub(super) written: Vec<String>,
    pub(super) deleted: Vec<String>,
    pub(super) unchanged: u64,
    pub(super) skipped: u64,
    /// Whether the changes were one transaction, if they went to the store.
    pub(super) atomic: Option<bool>,
}

impl Report {
    pub(super) fn print(&self, trial: &Trial, output: &mut Output) -> Outcome {
        let has_drifted = !self.written.is_empty() || !self.deleted.is_empty();
        let printed = match output.is_json() {
            true => output.json(&self.record()),
            false => self.print_text(trial, output),
        };
        match printed {
            // A reader that has left does not change the answer.
            Err(failure) if failure.status() != Status::DONE => Err(failure),
            _ if trial.exit_code && has_drifted => Ok(Status::NO),
            _ => Ok(Status::DONE),
        }
    }

    fn record(&self) -> Record {
        let record = Record::of(self.verb, &self.written)
            .with("deleted", &self.deleted)
            .with("unchanged", self.unchanged)
            .with("skipped", self.skipped);
        match self.atomic {
            Some(atomic) => record.with("atomic", atomic),
            None => record,
        }
    }

    fn print_text(&self, trial: &Trial, output: &mut Output) -> Outcome<()> {
        for (verb, names) in [(self.verb, &self.written), ("deleted", &self.deleted)] {
            for name in names {
                output.row([verb, name].map(str::as_bytes))?;
            }
        }
        let (written, deleted) = (self.written.len(), self.deleted.len());
        let (verb, unchanged, skipped) = (self.verb, self.unchanged, self.skipped);
        let mut summary = format!("{written} {verb}, {deleted} deleted, {unchanged} unchanged");
        if skipped > 0 {
            summary += &format!(", {skipped} skipped as hidden, ignored or excluded");
        }
        let atomic = (self.atomic).map(|atomic| if atomic { "atomic" } else { "not atomic" });
        let notes = Vec::from_iter(atomic.into_iter().chain(trial.dry_run.then_some("dry run")));
        if !notes.is_empty() {
            summary += &format!(" ({})", notes.join(", "));
        }
        output.line(summary)
    }
}
