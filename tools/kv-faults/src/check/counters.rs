//! Every count lies between the acknowledged increments and those plus the unknown ones.

use super::{Rule, Violation};
use crate::history::{Lifetime, Operation, Request, Response};

/// Checks one key, if it is a counter that never expires.
pub(super) fn check(operations: &[&Operation]) -> Vec<Violation> {
    let increment = Request::Increment(Lifetime::Keep);
    let writes = || operations.iter().filter(|it| it.request != Request::Get);
    if writes().any(|write| write.request != increment) {
        return Vec::new();
    }
    let mut possible: Vec<_> = (writes().filter(|write| write.may_have_written()))
        .map(|write| write.called)
        .collect();
    let mut acknowledged: Vec<_> = (writes().filter(|it| it.response.is_acknowledged_write()))
        .map(|write| write.returned)
        .collect();
    possible.sort();
    acknowledged.sort();

    let mut found = Vec::new();
    for &operation in operations {
        let (count, own) = match &operation.response {
            Response::Counted(count, _) => (*count, 1),
            Response::Found(seen) => (seen.value.parse().unwrap_or(i64::MAX), 0),
            Response::Absent => (0, 0),
            _ => continue,
        };
        let least = acknowledged.partition_point(|&at| at < operation.called) as i64 + own;
        let most = possible.partition_point(|&at| at <= operation.returned) as i64;
        if count > most {
            let evidence = format!("at most {most} increments can precede {operation}");
            found.push(Rule::AtMostOnce.broken(evidence));
        } else if count < least {
            let evidence = format!("at least {least} increments precede {operation}");
            found.push(Rule::Durable.broken(evidence));
        }
    }
    found.sort_by_key(|violation| violation.rule);
    found.dedup_by_key(|violation| violation.rule);
    found
}
