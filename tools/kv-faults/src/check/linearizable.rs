//! Searches for an order of one key's operations, with porcupine.

use std::sync::Arc;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, check_operations_info_timeout, check_operations_timeout};

use super::model::{self, Key, Skew};
use super::{Rule, Violation};
use crate::Moment;
use crate::history::{Operation, Strike};

/// A write with an unknown outcome never returns, so it can be ordered anywhere after its call.
/// A last step, `None`, follows every answered operation; a write ordered after that never happened.
#[derive(Clone)]
struct KeyModel;

impl Model for KeyModel {
    type State = Option<Vec<Key>>;
    type Op = Option<Arc<(Operation, Skew)>>;
    type Metadata = ();

    fn init() -> Self::State {
        Some(vec![Key::default()])
    }

    fn step(state: &Self::State, step: &Self::Op) -> (bool, Self::State) {
        let (Some(keys), Some(step)) = (state, step) else {
            return (true, None);
        };
        let keys = model::after(keys, &step.0, step.1);
        (!keys.is_empty(), Some(keys))
    }
}

pub(super) fn check(
    operations: &[&Operation],
    strikes: &[Strike],
    limit: Duration,
) -> Option<Violation> {
    let mut operations = operations.to_vec();
    operations.retain(|operation| operation.response.is_answer() || operation.may_have_written());
    search(&operations, strikes, limit)
}

fn search(operations: &[&Operation], strikes: &[Strike], limit: Duration) -> Option<Violation> {
    let step = |called: Moment, returned: Moment, op| porcupine_rs::Operation::<KeyModel> {
        client_id: None,
        call_time: called.0,
        return_time: returned.0,
        op,
        metadata: None,
    };
    let end = Moment(Moment::NEVER.0 - 1);
    let steps: Vec<_> = (operations.iter())
        .map(|&it| {
            step(
                it.called,
                it.returned,
                Some(Arc::new((it.clone(), Skew::of(it, strikes)))),
            )
        })
        .chain([step(end, end, None)])
        .collect();
    match check_operations_timeout(&steps, limit) {
        CheckResult::Ok => None,
        CheckResult::Unknown => Some(Rule::Undecided.broken(format!(
            "no verdict on {} within {limit:?}",
            operations.first()?.address
        ))),
        CheckResult::Illegal => {
            let (_, info) = check_operations_info_timeout(&steps, limit);
            let orders = info.partial_linearizations.into_iter().flatten();
            let longest = orders.max_by_key(Vec::len).unwrap_or_default();
            Some(Rule::Linearizable.broken(dead_end(operations, &longest)))
        }
    }
}

/// The end of the longest possible order, and the operation that cannot follow it.
fn dead_end(operations: &[&Operation], longest: &[usize]) -> String {
    let mut lines = vec!["no order explains".to_owned()];
    let left = (0..operations.len()).filter(|index| !longest.contains(index));
    let stuck = left.min_by_key(|&index| operations[index].returned);
    lines.extend(stuck.map(|index| format!("    {}", operations[index])));
    lines.push("  after".into());
    let tail = &longest[longest.len().saturating_sub(4)..];
    let tail = tail.iter().filter_map(|&index| operations.get(index));
    lines.extend(tail.map(|operation| format!("    {operation}")));
    lines.join("\n")
}
