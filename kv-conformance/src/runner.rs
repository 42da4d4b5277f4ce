use crate::interrupt::Interrupt;
use crate::settings::variable;
use crate::{Fixture, Rule, Settings};
use libtest_mimic::{Arguments, Trial};
use std::process::ExitCode;
use std::sync::RwLock;

/// Rules mostly wait, so more of them run at once than a small machine has cores.
const RULES_AT_ONCE: usize = 8;
/// This rule times work in other processes, which the other rules' floods would starve.
const RUNS_ALONE: &str = "e4_expired_arrives_once_and_promptly_however_many_sweep";
static MACHINE: RwLock<()> = RwLock::new(());

/// Runs every rule against each fixture, as the `main` of a test target with `harness = false`.
///
/// It reads the command line as `cargo test` does, and the [variables](crate) that the crate lists.
/// Ctrl-C stops the tests and removes their buckets; a second one ends the process at once.
#[must_use = "return this from `main`, or a failure goes unnoticed"]
pub fn run(fixtures: impl IntoIterator<Item = Fixture>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(RULES_AT_ONCE);
    match trials(fixtures.into_iter().collect()) {
        Ok(trials) => libtest_mimic::run(&arguments, trials).exit_code(),
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn trials(mut fixtures: Vec<Fixture>) -> Result<Vec<Trial>, String> {
    let settings = Settings::from_environment()?;
    if let Some(names) = variable::<String>("KV_CONFORMANCE_BACKEND")? {
        let named = |name: &str, it: &Fixture| name.trim().eq_ignore_ascii_case(it.name());
        fixtures.retain(|fixture| names.split(',').any(|name| named(name, fixture)));
        if fixtures.is_empty() {
            return Err(format!(
                "KV_CONFORMANCE_BACKEND is {names:?}, which names no fixture of this test"
            ));
        }
    }
    let interrupt = Interrupt::listen().map_err(|it| format!("cannot handle Ctrl-C: {it}"))?;
    let trial = |fixture: &Fixture, rule: Rule| {
        let (fixture, settings) = (fixture.clone(), settings.clone());
        let name = format!("{}::{}", fixture.name(), rule.name());
        let interrupted = interrupt.clone().wait();
        let check = move || {
            let _turn = match rule.name() == RUNS_ALONE {
                true => (Some(MACHINE.write()), None),
                false => (None, Some(MACHINE.read())),
            };
            Ok(rule.check_until(&fixture, &settings, interrupted)?)
        };
        Trial::test(name, check)
    };
    let each = |fixture| Rule::all().map(move |rule| trial(fixture, rule));
    Ok(fixtures.iter().flat_map(each).collect())
}
