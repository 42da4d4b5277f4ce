//! Short ways to write a history of one key, with times in milliseconds.

use kv_core::{Revision, Scope};
use kv_faults::history::{
    Address, Condition, Lifetime, Operation, Period, Request, Response, Seen,
};
use kv_faults::{History, Moment, Rule, check};

pub(crate) fn at(millis: i64) -> Moment {
    Moment(millis * 1000)
}

pub(crate) fn loss(from: i64, until: i64) -> Vec<Period> {
    vec![Period {
        from: at(from),
        until: at(until),
    }]
}

pub(crate) fn address() -> Address {
    Address {
        scope: Scope::cluster(),
        key: "key".into(),
    }
}

/// An operation that takes 5 ms, unless its outcome is unknown.
pub(crate) fn op(called: i64, request: Request, response: Response) -> Operation {
    Operation {
        address: address(),
        called: at(called),
        returned: match response {
            Response::Unknown(_) => Moment::NEVER,
            _ => at(called + 5),
        },
        request,
        response,
    }
}

pub(crate) fn put(value: &str) -> Request {
    Request::Put(value.into(), Condition::Always, Lifetime::Forever)
}

pub(crate) fn written(revision: u64) -> Response {
    Response::Written(Revision::new(revision))
}

pub(crate) fn unknown() -> Response {
    Response::Unknown("no answer".into())
}

pub(crate) fn seen(value: &str, revision: u64) -> Seen {
    Seen {
        value: value.into(),
        revision: Revision::new(revision),
        expires: false,
    }
}

pub(crate) fn get(called: i64, value: &str, revision: u64) -> Operation {
    op(called, Request::Get, Response::Found(seen(value, revision)))
}

pub(crate) fn history(operations: impl Into<Vec<Operation>>) -> History {
    History {
        operations: operations.into(),
        ..History::default()
    }
}

/// The rules that a history breaks, each once.
pub(crate) fn broken(history: &History) -> Vec<Rule> {
    let mut rules: Vec<_> = check(history).violations.iter().map(|it| it.rule).collect();
    rules.dedup();
    rules
}
