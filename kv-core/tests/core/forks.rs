//! A failover, in which a handle's reads and its shared feed reach different servers for a while.

use futures::StreamExt;
use kv_core::backend::{Change, Hub, Log, LogPage, Position, TailedLog, Wanted};
use kv_core::*;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch::Sender;
use tokio::time::timeout;

type Stream = futures::stream::BoxStream<'static, Result<Update>>;
/// A server's log. The first number is the position before its events.
type History = &'static [u64];

const SHARED: History = &[0, 1];
const OLD: History = &[0, 1, 2, 4];
const NEW: History = &[0, 1, 3, 5, 7];

struct Servers {
    read: Sender<History>,
    followed: Sender<History>,
}

fn at(sequence: u64) -> Position {
    Position::new(StoreId::new(1), sequence, 0)
}

fn page(history: History, after: Position) -> Result<LogPage> {
    let index = history.iter().position(|number| at(*number) == after);
    let mut page = LogPage::new(after);
    for &number in &history[index.ok_or_else(|| Error::lagged("lost"))? + 1..] {
        let time = Timestamp::from_micros(number);
        let entry = Entry::new(Value::default(), Revision::new(number), time, None);
        let key = number.to_string();
        let change = Change::written(Scope::cluster(), key, entry, OldValue::Absent);
        page.push(at(number), change);
    }
    Ok(page)
}

impl Log for Servers {
    async fn head(&self, _: usize) -> Result<Position> {
        Ok(at(*self.read.borrow().last().unwrap()))
    }

    async fn read(&self, _: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        page(*self.read.borrow(), after)
    }
}

impl TailedLog for Servers {
    async fn follow(&self, _: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        let mut followed = self.followed.subscribe();
        let moved = followed.wait_for(|history| history.last() != Some(&after.sequence()));
        page(*moved.await.unwrap(), after)
    }
}

/// A hub whose feed has got to the end of what both servers have, and the watch that keeps it on.
async fn start() -> (Arc<Servers>, Hub<Servers>, Stream) {
    let servers = Arc::new(Servers {
        read: Sender::new(SHARED),
        followed: Sender::new(SHARED),
    });
    let hub = Hub::tailing(servers.clone());
    let first = watch(&hub, Filter::all(), None).await;
    (servers, hub, first)
}

async fn watch(hub: &Hub<Servers>, filter: Filter, after: Option<u64>) -> Stream {
    let subscribed = hub.subscribe(filter, after.map(|it| at(it).into()));
    subscribed.await.unwrap().into_parts().1
}

/// The events that come until all is quiet, and the error that ended the watch.
async fn drain(stream: &mut Stream) -> (Vec<u64>, Option<ErrorKind>) {
    let mut numbers = Vec::new();
    while let Ok(update) = timeout(Duration::from_secs(10), stream.next()).await {
        match update.unwrap() {
            Ok(Update::Event(event)) => numbers.push(event.revision().get()),
            Ok(_) => {}
            Err(error) => return (numbers, Some(error.kind())),
        }
    }
    (numbers, None)
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_began_on_the_old_server_lags_and_never_joins_the_feed_from_the_new() {
    for (after, lost) in [(None, vec![]), (Some(2), vec![4]), (Some(0), vec![1, 2, 4])] {
        let (servers, hub, mut first) = start().await;
        servers.read.send_replace(OLD);
        let mut stray = watch(&hub, Filter::all(), after).await;
        servers.followed.send_replace(NEW);
        assert_eq!(drain(&mut stray).await, (lost, None));

        servers.read.send_replace(NEW);
        assert_eq!(drain(&mut stray).await, (vec![], Some(ErrorKind::Lagged)));
        assert_eq!(drain(&mut first).await, (vec![3, 5, 7], None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_began_on_the_new_server_takes_nothing_from_the_feed_of_the_old() {
    let (servers, hub, mut first) = start().await;
    servers.read.send_replace(&NEW[..3]);
    let mut watch = watch(&hub, Filter::all(), Some(1)).await;
    servers.followed.send_replace(OLD);
    assert_eq!(drain(&mut watch).await, (vec![3], None));

    servers.read.send_replace(NEW);
    servers.followed.send_replace(NEW);
    assert_eq!(drain(&mut watch).await, (vec![5, 7], None));
    let lagged = (vec![2, 4], Some(ErrorKind::Lagged));
    assert_eq!(drain(&mut first).await, lagged);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_began_on_the_old_server_lags_even_if_the_new_one_stays_quiet() {
    let (servers, hub, _first) = start().await;
    servers.read.send_replace(OLD);
    let mut stray = watch(&hub, Filter::all(), None).await;
    servers.read.send_replace(SHARED);
    assert_eq!(drain(&mut stray).await, (vec![], Some(ErrorKind::Lagged)));
}

#[tokio::test(start_paused = true)]
async fn a_watch_catches_up_while_the_feed_is_stuck() {
    let (servers, hub, _first) = start().await;
    servers.read.send_replace(NEW);
    let mut watch = watch(&hub, Filter::all(), Some(0)).await;
    assert_eq!(drain(&mut watch).await, (vec![1, 3, 5, 7], None));
}

#[tokio::test(start_paused = true)]
async fn without_a_fork_a_watch_joins_the_feed_and_needs_the_log_no_more() {
    let ends = || 2..NEW.len();
    let cases = ends().flat_map(|head| ends().map(move |fed| (head, fed)));
    for (head, fed) in cases {
        for (filter, wanted) in [(Filter::all(), &NEW[1..]), (Filter::all().key("7"), &[7])] {
            let (servers, hub, mut first) = start().await;
            servers.followed.send_replace(&NEW[..fed]);
            drain(&mut first).await;
            servers.read.send_replace(&NEW[..head.max(fed)]);
            let mut watch = watch(&hub, filter, Some(0)).await;

            // The watch is first polled once all that it has read is trimmed.
            servers.followed.send_replace(NEW);
            drain(&mut first).await;
            servers.read.send_replace(&[7]);
            let seen = drain(&mut watch).await;
            assert_eq!(seen, (wanted.to_vec(), None), "head {head}, feed {fed}");
        }
    }
}
