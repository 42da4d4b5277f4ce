//! What responses alone show about values and revisions.

use std::collections::{HashMap, HashSet};

use super::{Rule, Violation};
use crate::history::{History, Operation, Request};

/// Checks that one key shows no value but those that may have been put there.
pub(super) fn check_values(operations: &[&Operation]) -> Option<Violation> {
    let mut written = HashSet::new();
    for operation in operations {
        match &operation.request {
            Request::Increment(_) => return None,
            Request::Put(value, ..) if operation.may_have_written() => written.insert(value),
            _ => continue,
        };
    }
    let shows_another = |operation: &&&Operation| {
        (operation.response.seen()).is_some_and(|seen| !written.contains(&seen.value))
    };
    let operation = operations.iter().find(shows_another)?;
    Some(Rule::AtMostOnce.broken(format!("no put was applied that explains {operation}")))
}

/// Checks that, in each scope, a write that began after another had ended has a higher revision.
pub(super) fn check_revisions(history: &History) -> Vec<Violation> {
    let mut scopes: HashMap<_, Vec<_>> = HashMap::new();
    for operation in &history.operations {
        if let Some(revision) = operation.response.revision() {
            let writes = scopes.entry(&operation.address.scope).or_default();
            writes.push((revision, operation));
        }
    }
    let check_scope = |mut writes: Vec<(_, &Operation)>| {
        writes.sort_by_key(|&(revision, _)| revision);
        let mut last_called = writes.first()?.1;
        for pair in writes.windows(2) {
            let [(lower, before), (revision, write)] = [pair[0], pair[1]];
            if lower == revision {
                return Some(format!("{before} shares its revision with {write}"));
            }
            if write.returned < last_called.called {
                return Some(format!("{write} came before {last_called}"));
            }
            if write.called > last_called.called {
                last_called = write;
            }
        }
        None
    };
    (scopes.into_values().filter_map(check_scope))
        .map(|evidence| Rule::RevisionsRise.broken(evidence))
        .collect()
}
