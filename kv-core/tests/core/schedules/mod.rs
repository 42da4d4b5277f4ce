//! The hub under a model checker. In every schedule, each watch gives exactly the events that it
//! wants of one branch of the history, in whole commits, and ends up at the head or lags for cause.

mod explorer;
mod servers;

use Act::{Commit, Failover, NoEvent, Resume, Watch};
use explorer::{Departure, Gates, explore};
use futures::StreamExt;
use kv_core::backend::{Hub, Position, Publisher};
use kv_core::{ErrorKind, Filter, Update};
use parking_lot::Mutex;
use servers::{Record, Servers, after, at, head, page};
use std::sync::Arc;
use tokio::sync::watch::Sender;

#[derive(Clone, Copy)]
enum Act {
    /// Writes a key for each letter.
    Commit(&'static str),
    NoEvent,
    /// Watches this prefix from now on.
    Watch(&'static str),
    /// Watches this prefix from this position.
    Resume(&'static str, u64),
    /// Loses so many records.
    Failover(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Feed {
    Tailed,
    Published,
}

#[derive(Debug, Default)]
struct Seen {
    prefix: &'static str,
    start: Option<Position>,
    /// Each event's number, and whether it ended its commit.
    events: Vec<(u64, bool)>,
    has_lagged: bool,
}

async fn watch(hub: Arc<Hub<Servers>>, gates: Gates, from: Option<u64>, seen: Arc<Mutex<Seen>>) {
    let filter = Filter::all().prefix(seen.lock().prefix);
    let subscribed = loop {
        let cursor = from.map(|number| at(number).into());
        match hub.subscribe(filter.clone(), cursor).await {
            Err(error) if error.is_transient() => {}
            subscribed => break subscribed,
        }
    };
    let Ok((start, mut updates)) = subscribed.map(|it| it.into_parts()) else {
        return seen.lock().has_lagged = true;
    };
    seen.lock().start = Some(start.positions()[0]);
    loop {
        gates.pass(0).await;
        match updates.next().await.unwrap() {
            Ok(Update::Event(event)) => {
                let told = (event.revision().get(), event.ends_commit());
                seen.lock().events.push(told);
            }
            Ok(_) => {}
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Lagged);
                return seen.lock().has_lagged = true;
            }
        }
    }
}

/// What a watch should give of one branch, if it started on it.
fn wanted(history: &[Record], seen: &Seen) -> Option<Vec<(u64, bool)>> {
    let mut events = Vec::new();
    for commit in after(history, seen.start?)?.split_inclusive(|it| it.ends_commit) {
        let matches = |key: char| key.to_string().starts_with(seen.prefix);
        let matching = commit.iter().filter(|it| it.key.is_some_and(matches));
        events.extend(matching.map(|it| (it.number, false)));
        events.last_mut().into_iter().for_each(|last| last.1 = true);
    }
    Some(events)
}

async fn play(feed: Feed, script: &'static [Act], schedule: &[Departure]) -> Vec<usize> {
    let (gates, publisher) = (Gates::default(), Publisher::default());
    let servers = Arc::new(Servers {
        gates: gates.clone(),
        primary: Sender::default(),
        deposed: Sender::default(),
    });
    let hub = Arc::new(match feed {
        Feed::Tailed => Hub::tailing(servers.clone()),
        Feed::Published => Hub::published(servers.clone(), &publisher),
    });
    let acting = tokio::spawn(act(script, servers.clone(), hub, publisher, feed));
    let choices = gates.run(schedule).await;

    let (primary, deposed) = (
        servers.primary.borrow().clone(),
        servers.deposed.borrow().clone(),
    );
    for seen in acting.await.unwrap() {
        let seen = seen.lock();
        let began_on = |history: &Vec<Record>| {
            wanted(history, &seen).map_or(seen.events.is_empty(), |it| it.starts_with(&seen.events))
        };
        let is_right = match (&deposed, seen.has_lagged) {
            (_, false) => wanted(&primary, &seen).as_ref() == Some(&seen.events),
            (Some(deposed), true) => began_on(&primary) || began_on(deposed),
            (None, true) => false,
        };
        assert!(is_right, "{seen:?} of {primary:?} under {schedule:?}");
    }
    choices
}

async fn act(
    script: &[Act],
    servers: Arc<Servers>,
    hub: Arc<Hub<Servers>>,
    publisher: Publisher,
    feed: Feed,
) -> Vec<Arc<Mutex<Seen>>> {
    let (mut numbers, mut watches) = (1.., Vec::new());
    let mut append = |keys: Vec<Option<char>>| {
        let records = (1..).zip(&keys).zip(&mut numbers);
        let records = Vec::from_iter(records.map(|((nth, key), number)| Record {
            number,
            key: *key,
            ends_commit: nth == keys.len(),
        }));
        if feed == Feed::Published && publisher.has_watches() {
            let start = head(&servers.primary.borrow());
            publisher.publish(page(start, &records, &Filter::all().into()));
        }
        servers.primary.send_modify(|it| it.extend(records));
    };
    let mut start = |prefix, from| {
        let seen = Arc::new(Mutex::new(Seen {
            prefix,
            ..Seen::default()
        }));
        tokio::spawn(watch(
            hub.clone(),
            servers.gates.clone(),
            from,
            seen.clone(),
        ));
        watches.push(seen);
    };
    for act in script {
        servers.gates.pass(0).await;
        match *act {
            Commit(keys) => append(keys.chars().map(Some).collect()),
            NoEvent => append(vec![None]),
            Watch(prefix) => start(prefix, None),
            Resume(prefix, number) => start(prefix, Some(number)),
            Failover(lost) => servers.primary.send_modify(|history| {
                servers.deposed.send_replace(Some(history.clone()));
                history.truncate(history.len() - lost);
            }),
        }
    }
    watches
}

/// `KV_HUB_DEPARTURES` searches deeper, at about thirty times the cost for each step.
fn check(feed: Feed, script: &'static [Act]) {
    let bound = std::env::var("KV_HUB_DEPARTURES").map_or(2, |it| it.parse().unwrap());
    let played = explore(bound, async |schedule| play(feed, script, schedule).await);
    println!("{played} schedules");
}

#[rustfmt::skip]
const JOINING: &[Act] = &[
    Commit("b"), Watch("a"), Commit("aba"), Resume("b", 0), Commit("b"), Watch(""), Commit("ab"),
];

#[test]
fn watches_join_a_tailed_feed_at_any_moment() {
    check(Feed::Tailed, JOINING);
}

#[test]
fn watches_join_a_published_feed_at_any_moment() {
    check(Feed::Published, JOINING);
}

#[test]
fn a_watch_starts_inside_a_commit_or_a_stretch_without_events() {
    #[rustfmt::skip]
    check(Feed::Tailed, &[
        Watch("b"), Commit("aab"), NoEvent, Watch("a"), NoEvent, Commit("a"), Resume("", 1),
    ]);
}

#[test]
fn no_watch_crosses_between_the_branches_of_a_failover() {
    #[rustfmt::skip]
    check(Feed::Tailed, &[
        Commit("a"), Watch("a"), Commit("ab"), Failover(2), Resume("", 1), Commit("b"), Watch(""),
        Commit("a"),
    ]);
}
