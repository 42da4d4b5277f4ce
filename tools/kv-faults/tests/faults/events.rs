use kv_core::{EventKind, Revision};
use kv_faults::Rule::*;
use kv_faults::history::{Ending, Observed, Request, Response, Watched};
use kv_faults::{History, check};

use crate::script::*;

/// Puts of a and b, a delete, and puts of c and d, at revisions 1 to 5.
fn log() -> Vec<Observed> {
    let values = [None, Some("a"), Some("b"), None, Some("c"), Some("d")];
    let event = |(pair, revision): (&[Option<&str>], u64)| Observed {
        address: address(),
        kind: match pair {
            [None, _] => EventKind::Added,
            [_, None] => EventKind::Deleted,
            _ => EventKind::Updated,
        },
        revision: Revision::new(revision),
        old_value: pair[0].map(Into::into),
        value: pair[1].map(Into::into),
        time: revision,
        deadline: None,
    };
    values.windows(2).zip(1..).map(event).collect()
}

fn watch(since: i64, revisions: &[usize]) -> Watched {
    Watched {
        client: "client".into(),
        since: at(since),
        events: revisions.iter().map(|it| log().remove(it - 1)).collect(),
        ending: Ending::CaughtUp,
    }
}

fn watched(watches: impl Into<Vec<Watched>>) -> History {
    History {
        watches: watches.into(),
        ..history([
            op(10, put("a"), written(1)),
            op(20, put("b"), written(2)),
            op(30, Request::Delete(None), Response::Deleted),
            op(40, put("c"), written(4)),
            op(50, put("d"), written(5)),
        ])
    }
}

fn whole() -> Watched {
    watch(0, &[1, 2, 3, 4, 5])
}

fn without_the_put_of_c() -> Watched {
    let mut survivor = watch(0, &[1, 2, 3, 5]);
    survivor.events[3].kind = EventKind::Added;
    survivor.events[3].old_value = None;
    survivor
}

#[test]
fn a_watch_owes_the_writes_made_after_it_began() {
    assert_eq!(broken(&watched([whole(), watch(22, &[3, 4, 5])])), []);
    assert_eq!(broken(&watched([watch(18, &[3, 4, 5])])), [Durable]);
    assert_eq!(broken(&watched([watch(28, &[4, 5])])), [Durable]);
}

#[test]
fn repeated_swapped_and_skipped_events_are_rejected() {
    for revisions in [&[1, 2, 2, 3][..], &[2, 1, 3], &[1, 3, 4], &[1, 2, 4]] {
        let rules = broken(&watched([watch(0, revisions)]));
        assert!(rules.contains(&Events), "{revisions:?} broke {rules:?}");
    }
}

#[test]
fn an_event_needs_a_write_that_may_have_been_applied() {
    let last_put = |response| {
        let mut history = watched([whole()]);
        history.operations[4] = op(50, put("d"), response);
        broken(&history)
    };
    assert_eq!(last_put(unknown()), []);
    assert_eq!(last_put(Response::Refused("down".into())), [AtMostOnce]);
}

#[test]
fn watches_must_agree_on_each_event() {
    let mut other = whole();
    other.events[4].time += 1;
    assert_eq!(broken(&watched([whole(), other])), [Events]);
}

#[test]
fn an_expiry_must_not_precede_its_deadline() {
    let expiring_at = |time| {
        let mut watch = watch(0, &[1, 2, 3]);
        watch.events[1].deadline = Some(100);
        watch.events[2].deadline = Some(100);
        watch.events[2].kind = EventKind::Expired;
        watch.events[2].time = time;
        broken(&watched([watch]))
    };
    assert_eq!(expiring_at(100), []);
    assert_eq!(expiring_at(99), [Events]);
}

#[test]
fn a_watch_may_lag_only_if_the_history_is_short_or_was_lost() {
    let mut lagged = watch(0, &[1, 2]);
    lagged.ending = Ending::Lagged("too old".into());
    let mut history = watched([lagged]);
    assert_eq!(broken(&history), [Durable]);
    history.short_history = true;
    assert_eq!(broken(&history), []);
    (history.short_history, history.losses) = (false, loss(0, 100));
    assert_eq!(broken(&history), []);
}

#[test]
fn a_loss_may_lose_writes_but_a_watch_that_saw_them_must_lag() {
    let witness_ending = |ending| {
        let mut witness = watch(0, &[1, 2, 3, 4]);
        witness.ending = ending;
        let mut history = watched([without_the_put_of_c(), witness]);
        history.losses = loss(0, 100);
        (broken(&history), check(&history).lost_writes)
    };
    let lagged = Ending::Lagged("diverged".into());
    assert_eq!(witness_ending(lagged), (vec![], 1));
    assert_eq!(witness_ending(Ending::CaughtUp), (vec![Events], 1));
}

#[test]
fn only_a_deployment_that_gives_writes_up_may_lose_one() {
    let mut history = watched([without_the_put_of_c()]);
    assert!(broken(&history).contains(&Durable));
    history.losses = loss(0, 100);
    assert_eq!(broken(&history), []);
}
