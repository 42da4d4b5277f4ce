use std::time::Duration;

use kv_core::Revision;
use kv_faults::Rule::*;
use kv_faults::history::{Condition, Lifetime, Operation, Request, Response, Seen, Strike};
use kv_faults::{Fault, Rule, check, check_within};

use crate::script::*;

const INCREMENT: Request = Request::Increment(Lifetime::Keep);

fn judge(operations: impl Into<Vec<Operation>>) -> Vec<Rule> {
    broken(&history(operations))
}

fn counted(called: i64, count: i64, revision: u64) -> Operation {
    let response = Response::Counted(count, Revision::new(revision));
    op(called, INCREMENT, response)
}

fn put_if(value: &str, condition: Condition) -> Request {
    Request::Put(value.into(), condition, Lifetime::Forever)
}

fn lease(called: i64, response: Response) -> Operation {
    let ttl = Lifetime::For(Duration::from_millis(200));
    let request = Request::Put("a".into(), Condition::Always, ttl);
    op(called, request, response)
}

fn alive(called: i64) -> Operation {
    let seen = Seen {
        expires: true,
        ..seen("a", 1)
    };
    op(called, Request::Get, Response::Found(seen))
}

fn absent(called: i64) -> Operation {
    op(called, Request::Get, Response::Absent)
}

fn overwritten_then_read_at(called: i64) -> Vec<Operation> {
    vec![
        op(0, put("a"), written(1)),
        op(10, put("b"), written(2)),
        get(called, "a", 1),
    ]
}

#[test]
fn a_read_may_give_the_old_value_only_while_the_write_is_in_flight() {
    assert_eq!(judge(overwritten_then_read_at(14)), []);
    assert_eq!(judge(overwritten_then_read_at(16)), [Linearizable]);
}

#[test]
fn the_evidence_names_the_operation_that_fits_no_order() {
    let verdict = check(&history(overwritten_then_read_at(16)));
    let culprit = verdict.violations[0].evidence.lines().nth(1).unwrap();
    assert!(culprit.ends_with("[16000..21000]"), "{culprit}");
}

#[test]
fn a_read_must_give_the_revision_of_its_value() {
    let reading = |revision| judge([op(0, put("a"), written(1)), get(10, "a", revision)]);
    assert_eq!(reading(1), []);
    assert_eq!(reading(2), [Linearizable]);
}

#[test]
fn two_conditional_writes_cannot_both_win() {
    for condition in [Condition::Absent, Condition::At(Revision::new(1))] {
        let race = |second| {
            let mut operations = vec![
                op(10, put_if("b", condition), written(2)),
                op(11, put_if("c", condition), second),
            ];
            if condition != Condition::Absent {
                operations.push(op(0, put("a"), written(1)));
            }
            judge(operations)
        };
        assert_eq!(race(Response::Rejected(Some(seen("b", 2)))), []);
        assert_eq!(race(written(3)), [Linearizable]);
    }
}

#[test]
fn a_condition_that_holds_cannot_be_rejected() {
    let swap = put_if("b", Condition::At(Revision::new(1)));
    let rejected = op(10, swap, Response::Rejected(Some(seen("a", 1))));
    let verdict = judge([op(0, put("a"), written(1)), rejected]);
    assert_eq!(verdict, [Linearizable]);
}

#[test]
fn only_one_delete_finds_the_key() {
    let deleting = |second| {
        judge([
            op(0, put("a"), written(1)),
            op(10, Request::Delete(None), Response::Deleted),
            op(11, Request::Delete(None), second),
        ])
    };
    assert_eq!(deleting(Response::Absent), []);
    assert_eq!(deleting(Response::Deleted), [Linearizable]);
}

#[test]
fn an_unknown_write_may_land_late_or_never_but_not_early_or_twice() {
    let lost = || op(10, put("a"), unknown());
    assert_eq!(judge([lost(), absent(900)]), []);
    assert_eq!(judge([lost(), absent(900), get(950, "a", 7)]), []);
    assert_eq!(judge([get(0, "a", 7), lost()]), [Linearizable]);
    let overwrite = op(30, put("b"), written(8));
    let twice = [lost(), get(20, "a", 7), overwrite, get(40, "a", 9)];
    assert_eq!(judge(twice), [Linearizable]);
}

#[test]
fn a_write_that_was_refused_must_never_show() {
    let refused = op(0, put("a"), Response::Refused("unavailable".into()));
    assert_eq!(
        judge([refused, get(10, "a", 1)]),
        [Linearizable, AtMostOnce]
    );
}

#[test]
fn a_count_lies_between_the_acknowledged_increments_and_those_plus_the_unknown() {
    let reading = |count: &str, revision| {
        judge([
            counted(0, 1, 1),
            counted(10, 2, 2),
            op(20, INCREMENT, unknown()),
            get(30, count, revision),
        ])
    };
    assert_eq!(reading("1", 1), [Linearizable, Durable]);
    assert_eq!(reading("2", 2), []);
    assert_eq!(reading("3", 3), []);
    assert_eq!(reading("4", 4), [Linearizable, AtMostOnce]);
}

#[test]
fn an_entry_is_there_before_its_deadline_and_gone_after_it() {
    let written = || lease(0, written(1));
    assert_eq!(judge([written(), alive(190), absent(205)]), []);
    assert_eq!(judge([written(), absent(150)]), [Linearizable]);
    assert_eq!(judge([written(), alive(250)]), [Linearizable]);
}

#[test]
fn an_entry_that_was_seen_expired_stays_so() {
    let verdict = judge([lease(0, written(1)), absent(196), alive(202)]);
    assert_eq!(verdict, [Linearizable]);
}

#[test]
fn a_slow_call_does_not_excuse_an_early_expiry_that_a_quick_one_saw() {
    let slow = Operation {
        returned: at(900),
        ..absent(10)
    };
    let verdict = judge([lease(0, written(1)), slow, absent(50)]);
    assert_eq!(verdict, [Linearizable]);
}

#[test]
fn the_ttl_of_an_unknown_write_counts_from_whenever_it_landed() {
    assert_eq!(judge([lease(0, unknown()), alive(5000), absent(5300)]), []);
}

#[test]
fn an_old_deadline_must_not_remove_a_newer_value() {
    let overwrite = op(10, put("b"), written(2));
    let verdict = judge([lease(0, written(1)), overwrite, absent(300)]);
    assert_eq!(verdict, [Linearizable]);
}

#[test]
fn revisions_must_rise_across_the_keys_of_a_scope() {
    let after_five = |called, revision| {
        let mut other = op(called, put("b"), written(revision));
        other.address.key = "other".into();
        judge([op(0, put("a"), written(5)), other])
    };
    assert_eq!(after_five(10, 6), []);
    assert_eq!(after_five(2, 4), []);
    assert_eq!(after_five(10, 4), [RevisionsRise]);
    assert_eq!(after_five(2, 5), [RevisionsRise]);
}

#[test]
fn a_search_that_runs_out_of_time_is_not_a_pass() {
    let mut operations: Vec<_> = (0..60)
        .map(|number| op(0, put(&number.to_string()), unknown()))
        .collect();
    operations.extend([get(10, "0", 1), absent(20)]);
    let mut history = history(operations);
    history.losses = loss(0, 100);
    let verdict = check_within(&history, Duration::from_millis(20));
    let rules: Vec<_> = verdict.violations.iter().map(|it| it.rule).collect();
    assert_eq!(rules, [Undecided]);
}

#[test]
fn a_loss_may_lose_an_increment_but_not_repeat_one() {
    let second_count = |count| {
        let mut history = history([counted(0, 1, 1), counted(10, count, 2)]);
        history.losses = loss(0, 8);
        (broken(&history), check(&history).waived.len())
    };
    assert_eq!(second_count(2), (vec![], 0));
    assert_eq!(second_count(1), (vec![], 2));
    assert_eq!(second_count(3), (vec![AtMostOnce], 1));
}

#[test]
fn a_loss_excuses_neither_a_key_of_another_time_nor_a_falling_revision() {
    let with_loss = |from, second_revision| {
        let mut history = history([counted(0, 1, 5), counted(10, 1, second_revision)]);
        history.losses = loss(from, 100);
        broken(&history)
    };
    assert_eq!(with_loss(0, 6), []);
    assert_eq!(with_loss(50, 6), [Linearizable, Durable]);
    assert_eq!(with_loss(0, 5), [RevisionsRise]);
}

#[test]
fn a_write_of_unknown_outcome_does_not_bring_its_key_into_a_much_later_loss() {
    let mut operations = overwritten_then_read_at(200);
    operations.push(op(0, put("unanswered"), unknown()));
    let mut history = history(operations);
    history.losses = loss(60_000, 61_000);
    assert_eq!(broken(&history), [Linearizable]);
}

#[test]
fn a_step_of_the_clock_moves_only_the_deadlines_that_it_meets() {
    let stepped = |fault, when, read: Operation| {
        let mut history = history([lease(0, written(1)), read]);
        let (began, healed) = (at(when), at(when + 1));
        history.strikes.push(Strike {
            fault,
            began,
            healed,
        });
        broken(&history)
    };
    assert_eq!(stepped(Fault::ClockForward, 10, absent(20)), []);
    assert_eq!(
        stepped(Fault::ClockForward, 60_000, absent(20)),
        [Linearizable]
    );
    assert_eq!(stepped(Fault::ClockBack, 10, absent(20)), [Linearizable]);
    assert_eq!(stepped(Fault::ClockBack, 10, alive(2000)), []);
    assert_eq!(stepped(Fault::ClockBack, 10, alive(5000)), [Linearizable]);
}

#[test]
fn a_deposed_leader_excuses_neither_an_old_read_nor_a_write() {
    let frozen = |operations| {
        let mut history = history(operations);
        history.strikes.push(Strike {
            fault: Fault::FreezeLeader,
            began: at(5),
            healed: at(100),
        });
        history
    };
    let stale = frozen(overwritten_then_read_at(200));
    assert_eq!(broken(&stale), [Linearizable]);

    let mut operations = overwritten_then_read_at(200);
    let swap = put_if("c", Condition::At(Revision::new(1)));
    operations.push(op(210, swap, written(3)));
    assert_eq!(broken(&frozen(operations)), [Linearizable]);
}
