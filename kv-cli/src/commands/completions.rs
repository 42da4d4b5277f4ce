use crate::cli::Cli;
use crate::exit::{Outcome, Status};
use crate::output::Output;
use clap::CommandFactory;
use clap_complete::Shell;

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  source <(kv completions bash)
  kv completions fish > ~/.config/fish/completions/kv.fish")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, output: &mut Output) -> Outcome {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "kv", &mut script);
        output.document(&script)?;
        Ok(Status::DONE)
    }
}
