use kv_faults::history::Tenure;
use kv_faults::{History, Rule};

use crate::script::{at, broken, loss};

/// Each tenure is a start, an end and a token, and was asked for 3 ms before its start.
fn held(capacity: usize, tenures: &[(i64, i64, u64)]) -> History {
    let tenure = |&(from, until, token)| Tenure {
        lock: "lock".into(),
        capacity,
        token,
        asked: at(from - 3),
        from: at(from),
        until: at(until),
    };
    History {
        tenures: tenures.iter().map(tenure).collect(),
        ..History::default()
    }
}

fn judge(capacity: usize, tenures: &[(i64, i64, u64)]) -> Vec<Rule> {
    broken(&held(capacity, tenures))
}

#[test]
fn two_guards_of_a_lock_must_not_be_valid_at_once() {
    assert_eq!(judge(1, &[(11, 20, 2), (0, 10, 1)]), []);
    assert_eq!(judge(1, &[(9, 20, 2), (0, 10, 1)]), [Rule::Exclusion]);
}

#[test]
fn a_semaphore_admits_its_capacity_and_no_more() {
    assert_eq!(judge(2, &[(0, 50, 2), (2, 10, 1), (11, 20, 3)]), []);
    let crowded = judge(2, &[(0, 50, 2), (2, 15, 1), (11, 20, 3)]);
    assert_eq!(crowded, [Rule::Exclusion]);
}

#[test]
fn each_token_must_be_higher_than_the_last() {
    assert_eq!(judge(1, &[(0, 10, 2), (11, 20, 2)]), [Rule::TokensRise]);
    assert_eq!(judge(1, &[(0, 10, 2), (11, 20, 1)]), [Rule::TokensRise]);
}

#[test]
fn a_semaphores_token_must_exceed_those_granted_before_it_was_asked_for() {
    assert_eq!(judge(2, &[(0, 50, 2), (5, 10, 1)]), [Rule::TokensRise]);
}

#[test]
fn a_loss_excuses_neither_two_holders_nor_an_old_token() {
    let mut history = held(1, &[(0, 10, 2), (5, 20, 1)]);
    history.losses = loss(0, 100);
    assert_eq!(broken(&history), [Rule::Exclusion, Rule::TokensRise]);
}
