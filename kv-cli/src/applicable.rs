//! Which global options mean something to which command. A flag that would be ignored is refused.
//!
//! A variable is not: it is set for a whole session, and not for this command.

use crate::exit::{Failure, Outcome};
use crate::settings::Settings;
use kv_connect::BackendKind;
use kv_core::Scope;

pub(crate) const OPTIONS: [&str; 7] = [
    "store",
    "bucket",
    "scope",
    "instance",
    "credentials",
    "timeout",
    "json",
];

/// Why `command`, such as `lock run`, never takes `--option`.
fn objection(command: &str, option: &str) -> Option<&'static str> {
    let family = command.split(' ').next();
    let is_lock = family == Some("lock");
    match (command, option) {
        ("completions", _) if OPTIONS.contains(&option) => Some("it only prints a script"),
        (_, "scope") if is_lock => Some("a lock has a --namespace instead"),
        ("import", "scope" | "instance") => Some("each entry of an export names its scope"),
        ("serve", "scope" | "instance") => Some("each request names its scope"),
        ("serve", "json") => Some("it prints no results"),
        ("run", "scope") => Some("each task names its scope"),
        ("buckets", "bucket" | "scope" | "instance") => Some("it is about a whole file or server"),
        ("info", "scope") | ("maintain" | "destroy" | "ping" | "scopes", "scope" | "instance") => {
            Some("it is about a whole bucket")
        }
        (_, "scope" | "instance") if family == Some("checkpoint") => {
            Some("a checkpoint belongs to the whole bucket")
        }
        ("lock run", "json") => Some("stdout belongs to the command that it runs"),
        ("lock run" | "lock check", "instance") => None,
        (_, "instance") if is_lock => Some("only taking a lock records an owner"),
        _ => None,
    }
}

pub(crate) fn check(command: &str, settings: &Settings) -> Outcome<()> {
    for option in OPTIONS.into_iter().filter(|it| settings.is_flag(it)) {
        if let Some(reason) = objection(command, option) {
            let refusal = format_args!("`kv {command}` does not take --{option}: {reason}");
            return Err(Failure::bad_input(refusal));
        }
    }
    let has_scope = objection(command, "scope").is_none();
    if settings.is_flag("instance") && has_scope && settings.scope != Scope::instance() {
        return Err(Failure::bad_input(
            "--instance only says what the scope `instance` stands for: add --scope instance",
        ));
    }
    let is_local = |url| {
        matches!(
            BackendKind::of(url),
            Ok(BackendKind::Memory | BackendKind::Sqlite)
        )
    };
    if settings.is_flag("credentials") && settings.given_url().is_none_or(is_local) {
        return Err(Failure::bad_input(
            "--credentials is for a server: name one with --store",
        ));
    }
    Ok(())
}

/// Leaves out of each command's help the options that it refuses. `command` must be built.
pub(crate) fn hide_refused(command: clap::Command, name: &str) -> clap::Command {
    let command = command.mut_args(|argument| {
        let refused = objection(name, argument.get_id().as_str()).is_some();
        if refused {
            argument.hide(true)
        } else {
            argument
        }
    });
    command.mut_subcommands(|inner| {
        let name = format!("{name} {}", inner.get_name());
        hide_refused(inner, name.trim_start())
    })
}
