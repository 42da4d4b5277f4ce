//! The command line as a whole, and what is said when it is wrong.

use crate::applicable;
use crate::commands::Command;
use crate::exit::{Failure, Outcome, Status};
use crate::output::{self, escape};
use crate::settings::Settings;
use clap::builder::Str;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

const AFTER_HELP: &str = "\
Examples:
  kv put greeting hello --ttl 1h
  kv get greeting
  kv --scope workflow:orders incr runs
  kv --store redis://localhost watch config.
  kv lock run nightly -- ./backup.sh

Durations: 500ms, 30s, 5m, 2h, or bare seconds.

Exit status:
  0 done   1 no (not found, or a condition failed)   2 bad usage or input
  69 store unavailable   70 outcome unknown   74 watch lagged   75 lock busy";

/// Shared state, events, locks and flows: in a file, on Redis or on NATS
#[derive(Parser)]
#[command(name = "kv", bin_name = "kv", version, after_help = AFTER_HELP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) settings: Settings,
}

impl Cli {
    pub(crate) fn from_arguments() -> Outcome<Self> {
        let matches = match definition().try_get_matches() {
            Err(error) if error.use_stderr() => without_overridden_variables().try_get_matches(),
            Err(_) => for_help().try_get_matches(),
            parsed => parsed,
        };
        let matches = matches.map_err(explain)?;
        let mut cli = Self::from_arg_matches(&matches).map_err(explain)?;
        let ids = applicable::OPTIONS.into_iter();
        cli.settings.sources = ids
            .filter_map(|id| Some((id.to_owned(), matches.value_source(id)?)))
            .collect();
        let levels = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
        let command = Vec::from_iter(levels.map(|(name, _)| name)).join(" ");
        applicable::check(&command, &cli.settings)?;
        Ok(cli)
    }
}

fn definition() -> clap::Command {
    with_signed_amounts(Cli::command())
}

/// Only help needs every subcommand built.
fn for_help() -> clap::Command {
    let mut command = definition();
    command.build();
    applicable::hide_refused(command, "")
}

/// Makes `--ttl -5s` a wrong duration, which the error names, rather than an unknown option.
fn with_signed_amounts(command: clap::Command) -> clap::Command {
    let is_amount = |name: &Str| ["DURATION", "N", "CODE"].contains(&name.as_str());
    let signed = command.mut_args(|argument| match argument.get_value_names() {
        Some([name]) if is_amount(name) => argument.allow_hyphen_values(true),
        _ => argument,
    });
    signed.mut_subcommands(with_signed_amounts)
}

/// The parser checks a global option's variable at every level of subcommand, and so refuses a
/// wrong one even if a flag at another level replaces it.
fn without_overridden_variables() -> clap::Command {
    let flags = definition().mut_args(|argument| argument.env(None));
    let Ok(flags) = flags.try_get_matches() else {
        return definition();
    };
    definition().mut_args(|argument| {
        if is_flag(&flags, argument.get_id().as_str()) {
            argument.env(None)
        } else {
            argument
        }
    })
}

fn is_flag(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// Prints help as it is, and cuts a usage error down to its cause and its fix.
fn explain(mut error: clap::Error) -> Failure {
    let asked_for = !error.use_stderr();
    if asked_for || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        // Nobody is left to tell if the pipe is closed.
        let _ = error.print();
        return Failure::quiet(if asked_for {
            Status::DONE
        } else {
            Status::BAD_INPUT
        });
    }
    if let Some(ContextValue::String(value)) = error.get(ContextKind::InvalidValue).cloned() {
        let shown = escape::line(abridge(&value).as_bytes());
        error.insert(ContextKind::InvalidValue, ContextValue::String(shown));
        let option = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        if let Some(variable) = option.and_then(|option| variable_behind(&option, &value)) {
            error.insert(ContextKind::InvalidArg, ContextValue::String(variable));
        }
    }
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(word)) = error.get(kind) {
            let shown = ContextValue::String(escape::line(abridge(word).as_bytes()));
            error.insert(kind, shown);
        }
    }
    let text = without_urls(&error.render().to_string());
    let mut paragraphs = (text.trim_start_matches("error: ").split("\n\n")).map(|paragraph| {
        paragraph
            .lines()
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(" ")
    });
    let failure = Failure::bad_input(paragraphs.next().unwrap_or_default());
    paragraphs.take(1).fold(failure, Failure::and)
}

/// The variable that gave `value` to `option`, if one did. The parser only ever blames the option.
fn variable_behind(option: &str, value: &str) -> Option<String> {
    let name = option.strip_prefix("--")?.split(' ').next();
    let command = Cli::command();
    let mut arguments = command.get_arguments();
    let variable = arguments
        .find(|argument| argument.get_long() == name)?
        .get_env()?;
    (std::env::var_os(variable)? == value).then(|| variable.display().to_string())
}

/// Cuts each URL down to its scheme. One that was given in the wrong place may hold a password.
fn without_urls(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace);
    let cut = words.map(|word| match word.split_once("://") {
        Some((scheme, rest)) => {
            let closing = |c: char| c.is_whitespace() || ['\'', '"'].contains(&c);
            format!(
                "{scheme}://…{}",
                &rest[rest.trim_end_matches(closing).len()..]
            )
        }
        None => word.to_owned(),
    });
    cut.collect()
}

fn abridge(value: &str) -> String {
    if output::is_content(value) {
        return "…".to_owned();
    }
    match value.char_indices().nth(60) {
        Some((end, _)) => format!("{}…", &value[..end]),
        None => value.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent_and_every_command_has_examples() {
        fn check(command: &clap::Command) {
            let help = command.get_after_help().map(ToString::to_string);
            let has_examples = help.is_some_and(|help| help.contains("Examples:\n  "));
            assert!(has_examples, "{}", command.get_name());
            command.get_subcommands().for_each(check);
        }
        definition().debug_assert();
        check(&Cli::command());
    }
}
