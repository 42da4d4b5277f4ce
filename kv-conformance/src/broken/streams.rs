//! Faults in watches and history.

use super::{assert_given_up_on, assert_rejected, memory, with};
use crate::Fixture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kv_core::backend::{Change, Inner, Layer, Position, Reply, Subscription};
use kv_core::{
    Cursor, Entry, Event, EventKind, Filter, HistoryLimits, OldValue, Options, Result, Update,
};
use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

type Updates = BoxStream<'static, Result<Update>>;

/// Tampers with what each watch gives.
#[derive(Debug)]
struct Tampered(fn(Updates) -> Updates);

impl Layer for Tampered {
    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Watching<'a> {
        Reply::later(async move {
            let (start, updates) = inner.watch(filter, after).await?.into_parts();
            Ok(Subscription::new(start, self.0(updates)))
        })
    }
}

pub(super) fn tampered(tamper: fn(Updates) -> Updates) -> Fixture {
    Fixture::in_process("broken", move |it| Tampered(tamper).over(&memory(it)))
}

/// Gives each event as many times as `copies` says.
fn repeated(updates: Updates, copies: fn(&Event) -> usize) -> Updates {
    let repeat = move |update: Update| {
        let copies = match &update {
            Update::Event(event) => copies(event),
            _ => 1,
        };
        stream::iter(vec![Ok(update); copies])
    };
    updates.map_ok(repeat).try_flatten().boxed()
}

type Watching<'a> = Reply<'a, Subscription>;

/// Defines a backend that is right but for its way of starting a watch.
macro_rules! watcher {
    ($name:ident, |$inner:ident, $filter:ident, $after:ident| $body:block) => {
        #[derive(Debug, Default)]
        struct $name;

        impl Layer for $name {
            fn watch<'a>(
                &'a self,
                $inner: &'a Inner,
                $filter: Filter,
                $after: Option<Cursor>,
            ) -> Watching<'a> {
                Reply::later(async move $body)
            }
        }
    };
}

/// The cursor's position in the in-memory backend's one shard.
fn position(cursor: &Cursor) -> Position {
    cursor.positions()[0]
}

#[test]
fn e1_and_the_model_reject_an_update_without_its_old_value() {
    let forgetful = tampered(|updates| {
        let forget = |update| match update {
            Update::Event(it) if it.kind() == EventKind::Updated => {
                let value = it.value().cloned().unwrap();
                let entry = Entry::new(value, it.revision(), it.time(), it.expires_at());
                let change =
                    Change::written(it.scope().clone(), it.key(), entry, OldValue::Unknown);
                Update::Event(Event::new(change, it.cursor().clone()))
            }
            other => other,
        };
        updates.map_ok(forget).boxed()
    });
    assert_rejected(forgetful.clone(), "e1_each_write", "Unknown");
    assert_rejected(forgetful, "model", "Unknown");
}

#[test]
fn e2_and_e7_reject_a_dropped_event() {
    // In the test of E7, this one deletes a key that the snapshot has already shown.
    let lossy = tampered(|it| {
        repeated(it, |event| {
            usize::from(position(event.cursor()).sequence() != 671)
        })
    });
    assert_rejected(lossy.clone(), "e2_a_burst", "the revisions of the events");
    assert_rejected(lossy, "e7_a_snapshot", "the followed copy");
}

#[test]
fn e2_rejects_events_out_of_order() {
    let swapped = tampered(|updates| {
        let swap = |mut run: Vec<_>| {
            if run.len() == 3 {
                run.swap(0, 1);
            }
            stream::iter(run)
        };
        updates.ready_chunks(3).flat_map(swap).boxed()
    });
    assert_rejected(swapped, "e2_a_burst", "the revisions of the events");
}

#[test]
fn e2_and_the_model_reject_an_overwrite_that_swallows_expired() {
    let silent = tampered(|it| repeated(it, |it| usize::from(it.kind() != EventKind::Expired)));
    assert_rejected(silent.clone(), "e2_a_write_that_finds", "the events");
    assert_rejected(silent, "model", "xpired");
}

#[test]
fn e3_rejects_a_watch_that_returns_before_it_listens() {
    let late = tampered(|updates| updates.skip(1).boxed());
    assert_rejected(late, "e3_a_watch_starts", "the events of watch 0");
}

#[test]
fn e3_rejects_a_gap_between_the_history_and_the_live_feed() {
    let gap = tampered(|updates| {
        let not_the_third = |(index, update)| ready((index != 2).then_some(update));
        updates.enumerate().filter_map(not_the_third).boxed()
    });
    assert_rejected(gap, "e3_a_watch_that_starts", "a watch gave count");
}

#[test]
fn e3_rejects_a_key_that_is_taken_for_a_prefix() {
    watcher!(Sloppy, |inner, filter, after| {
        let prefix = filter.key_prefix().to_owned();
        inner.watch(filter.prefix(prefix), after).await
    });
    assert_rejected(with::<Sloppy>(), "e3_a_watch_selects", "Exact");
}

#[test]
fn e4_rejects_an_expiry_that_two_sweepers_both_report() {
    let twice = tampered(|it| repeated(it, |it| 1 + usize::from(it.kind() == EventKind::Expired)));
    assert_rejected(twice, "e4_expired_arrives", "the expired keys");
}

#[test]
fn e4_rejects_a_sweep_that_serves_only_watches_of_named_scopes() {
    watcher!(Named, |inner, filter, after| {
        let whole_kinds = filter.scopes().kinds().len();
        match whole_kinds {
            0 => inner.watch(filter, after).await,
            _ => inner.watch(filter.kinds([EventKind::Added]), after).await,
        }
    });
    assert_rejected(with::<Named>(), "e4_any_filter", "the expired keys");
}

#[test]
fn e4_rejects_a_late_expiry() {
    let slow = tampered(|updates| {
        let delay = async |update| {
            tokio::time::sleep(Duration::from_millis(300)).await;
            update
        };
        updates.then(delay).boxed()
    });
    assert_rejected(slow, "e4_a_watch_alone", "was late");
}

#[test]
fn e4_rejects_an_expiry_that_is_prompt_only_now_and_then() {
    static EXPIRIES: AtomicUsize = AtomicUsize::new(0);
    let moody = tampered(|updates| {
        let delay = async |update: Result<Update>| {
            // Each attempt has three keys, and every fourth attempt is prompt.
            if matches!(update, Ok(Update::Event(_)))
                && matches!(EXPIRIES.fetch_add(1, Relaxed) % 12, 3 | 6 | 9)
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            update
        };
        updates.then(delay).boxed()
    });
    assert_rejected(moody, "e4_a_watch_alone", "was late");
}

#[test]
fn e5_rejects_a_resume_that_repeats_an_event() {
    watcher!(Inclusive, |inner, filter, after| {
        let before = |at: Position| Position::new(at.epoch(), at.sequence().saturating_sub(1), 0);
        let after = after.map(|cursor| before(position(&cursor)).into());
        inner.watch(filter, after).await
    });
    assert_rejected(with::<Inclusive>(), "e5_another_handle", "the events after");
}

#[test]
fn e5_rejects_a_quiet_watch_without_progress() {
    let mute = tampered(|updates| {
        let is_event = |update: &Update| ready(matches!(update, Update::Event(_)));
        updates.try_filter(is_event).boxed()
    });
    assert_given_up_on(mute, "e5_a_quiet", "gave up waiting");
}

#[test]
fn e6_rejects_a_lag_that_is_skipped_in_silence() {
    watcher!(SkipsAhead, |inner, filter, after| {
        let mut after = after.as_ref().map(position);
        loop {
            match (
                inner.watch(filter.clone(), after.map(Cursor::from)).await,
                after,
            ) {
                (Err(_), Some(at)) => after = Some(Position::new(at.epoch(), at.sequence() + 1, 0)),
                (watching, _) => return watching,
            }
        }
    });
    assert_rejected(
        with::<SkipsAhead>(),
        "e6_history_is_bounded_by_count",
        "past the bound",
    );
}

#[test]
fn e6_rejects_a_cursor_without_an_epoch() {
    watcher!(AnyEpoch, |inner, filter, after| {
        let here = |it: Cursor| Position::new(inner.id(), position(&it).sequence(), 0).into();
        inner.watch(filter, after.map(here)).await
    });
    assert_rejected(with::<AnyEpoch>(), "e6_a_cursor_from", "a foreign cursor");
}

#[test]
fn e6_rejects_a_history_that_is_bounded_only_by_count() {
    let open = |options: Options| {
        let events = options.get_history().unwrap_or_default().events();
        memory(options.history(HistoryLimits::new(events, u64::MAX)))
    };
    let fixture = Fixture::in_process("broken", open);
    assert_rejected(fixture, "e6_history_is_bounded_by_bytes", "past the bound");
}

#[test]
fn e6_rejects_default_bounds_that_override_the_buckets() {
    let open = |options: Options| memory(options.history(HistoryLimits::default()));
    let fixture = Fixture::in_process("broken", open);
    assert_rejected(fixture.clone(), "e6_the_bounds", "the bounds");
    assert_rejected(fixture, "e6_a_handle_with", "the oldest event");
}
