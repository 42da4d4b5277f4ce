use futures::{FutureExt, StreamExt};
use kv_core::backend::{Change, Hub, Log, LogPage, Position, TailedLog, Wanted};
use kv_core::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::watch::Sender;
use tokio::time::sleep;

type Stream = futures::stream::BoxStream<'static, Result<Update>>;

/// A log whose event number n has the key `n`.
#[derive(Default)]
struct Numbers {
    state: Sender<State>,
    followed: AtomicUsize,
    /// Every copy of an event that was handed out.
    copies: Mutex<Vec<Weak<Change>>>,
    reads_are_slow: AtomicBool,
    next_head_is_slow: AtomicBool,
    next_head_is_stale: AtomicBool,
    next_read_is_stale: AtomicBool,
    next_read_fails: AtomicBool,
    next_follow_passes_over: AtomicBool,
    next_follow_fails: AtomicBool,
}

#[derive(Default, Clone, Copy)]
struct State {
    epoch: u64,
    trimmed: u64,
    head: u64,
    is_down: bool,
}

impl State {
    fn at(self, sequence: u64) -> Position {
        Position::new(StoreId::new(self.epoch + 1), sequence, 0)
    }
}

impl Numbers {
    fn reach(&self) -> Result<State> {
        let state = Some(*self.state.borrow()).filter(|state| !state.is_down);
        state.ok_or_else(|| Error::new(ErrorKind::Unavailable, "down"))
    }

    fn copies_in_memory(&self) -> usize {
        let copies = self.copies.lock().unwrap();
        copies.iter().filter(|it| it.strong_count() > 0).count()
    }

    fn edit(&self, edit: impl FnOnce(&mut State)) {
        self.state.send_modify(edit);
    }
}

impl Log for Numbers {
    async fn head(&self, _: usize) -> Result<Position> {
        let lag = u64::from(self.next_head_is_stale.swap(false, Relaxed));
        let head = self.reach().map(|state| state.at(state.head - lag));
        if self.next_head_is_slow.swap(false, Relaxed) {
            sleep(Duration::from_secs(1)).await;
        }
        head
    }

    async fn read(&self, _: usize, after: Position, _: &Wanted) -> Result<LogPage> {
        let state = self.reach()?;
        if !(state.at(state.trimmed)..=state.at(state.head)).contains(&after) {
            return Err(Error::lagged("gone"));
        }
        if self.next_read_fails.swap(false, Relaxed) {
            return Err(Error::new(ErrorKind::Unavailable, "lost"));
        }
        let mut page = LogPage::new(after);
        if self.next_read_is_stale.swap(false, Relaxed) {
            return Ok(page);
        }
        for number in (after.sequence() + 1..=state.head).take(50) {
            let time = Timestamp::from_micros(number);
            let entry = Entry::new(Value::default(), Revision::new(number), time, None);
            let change = Change::written(
                Scope::cluster(),
                number.to_string(),
                entry,
                OldValue::Absent,
            );
            let change = Arc::new(change);
            self.copies.lock().unwrap().push(Arc::downgrade(&change));
            page.push(state.at(number), change);
        }
        if self.reads_are_slow.load(Relaxed) {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(page)
    }
}

impl TailedLog for Numbers {
    async fn follow(&self, shard: usize, after: Position, wanted: &Wanted) -> Result<LogPage> {
        self.followed.fetch_add(1, Relaxed);
        let moved = |state: &State| state.is_down || state.at(state.head) != after;
        drop(self.state.subscribe().wait_for(moved).await);
        if self.next_follow_fails.swap(false, Relaxed) {
            return Err(Error::new(ErrorKind::Other, "once"));
        }
        if self.next_follow_passes_over.swap(false, Relaxed) {
            let (mut page, next) = (LogPage::new(after), after.sequence() + 1);
            page.pass_over(self.reach()?.at(next), Scope::cluster(), next.to_string());
            sleep(Duration::from_secs(1)).await;
            return Ok(page);
        }
        self.read(shard, after, wanted).await
    }
}

fn hub() -> (Arc<Numbers>, Hub<Numbers>) {
    let log = Arc::new(Numbers::default());
    (log.clone(), Hub::tailing(log))
}

async fn subscribe(hub: &Hub<Numbers>, filter: Filter) -> Stream {
    hub.subscribe(filter, None).await.unwrap().into_parts().1
}

async fn resume(hub: &Hub<Numbers>, sequence: u64) -> Stream {
    let cursor = State::default().at(sequence).into();
    let resumed = hub.subscribe(Filter::all(), Some(cursor)).await;
    resumed.unwrap().into_parts().1
}

async fn expect(stream: &mut Stream, numbers: impl IntoIterator<Item = u64>) {
    for number in numbers {
        let event = loop {
            if let Update::Event(event) = stream.next().await.unwrap().unwrap() {
                break event;
            }
        };
        assert_eq!(event.revision().get(), number);
    }
}

async fn settle() {
    sleep(Duration::from_secs(10)).await;
}

#[tokio::test(start_paused = true)]
async fn many_watches_share_one_reader() {
    let (log, hub) = hub();
    let mut streams = Vec::new();
    for _ in 0..100 {
        streams.push(subscribe(&hub, Filter::all()).await);
    }
    log.edit(|state| state.head = 3);
    for stream in &mut streams {
        expect(stream, 1..=3).await;
    }
    assert_eq!(log.followed.load(Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn a_slow_watch_catches_up_from_the_log_and_then_follows_again() {
    let (log, hub) = hub();
    let mut slow = subscribe(&hub, Filter::all()).await;
    log.edit(|state| state.head = 10_000);
    settle().await;
    expect(&mut slow, 1..=10_000).await;
    log.edit(|state| state.head += 2);
    expect(&mut slow, 10_001..=10_002).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_watch_lags_only_once_the_log_has_dropped_its_events() {
    let (log, hub) = hub();
    let mut slow = subscribe(&hub, Filter::all()).await;
    log.edit(|state| state.head = 10_000);
    settle().await;
    log.edit(|state| state.trimmed = 9000);
    expect(&mut slow, 1..=4096).await;
    assert_eq!(
        slow.next().await.unwrap().unwrap_err().kind(),
        ErrorKind::Lagged
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_reports_progress_and_outlives_trimming() {
    let (log, hub) = hub();
    let mut quiet = subscribe(&hub, Filter::all().key("10001")).await;
    log.edit(|state| state.head = 10_000);
    settle().await;
    log.edit(|state| state.trimmed = 10_000);
    let progress = Update::Progress(log.head(0).await.unwrap().into());
    assert_eq!(quiet.next().await.unwrap().unwrap(), progress);
    log.edit(|state| state.head += 1);
    expect(&mut quiet, [10_001]).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_rides_out_an_outage_and_reports_a_wipe() {
    let (log, hub) = hub();
    let mut stream = subscribe(&hub, Filter::all()).await;
    log.edit(|state| (state.is_down, state.head) = (true, 120));
    settle().await;
    log.edit(|state| state.is_down = false);
    expect(&mut stream, 1..=120).await;

    log.edit(|state| (state.epoch, state.head) = (1, 500));
    assert_eq!(
        stream.next().await.unwrap().unwrap_err().kind(),
        ErrorKind::Lagged
    );
    let mut fresh = subscribe(&hub, Filter::all()).await;
    log.edit(|state| state.head += 1);
    expect(&mut fresh, [501]).await;
}

#[tokio::test(start_paused = true)]
async fn the_reader_stops_after_the_last_watch_and_starts_for_the_next() {
    let (log, hub) = hub();
    drop(subscribe(&hub, Filter::all()).await);
    settle().await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);

    log.edit(|state| state.head = 7);
    let mut stream = subscribe(&hub, Filter::all()).await;
    log.edit(|state| state.head += 1);
    expect(&mut stream, [8]).await;
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_comes_and_goes_while_a_watch_attaches_leaves_no_gap() {
    let (log, hub) = hub();
    log.edit(|state| state.head = 10);
    log.next_head_is_slow.store(true, Relaxed);
    let meanwhile = async {
        log.edit(|state| state.head = 20);
        let mut other = subscribe(&hub, Filter::all()).await;
        log.edit(|state| state.head = 21);
        expect(&mut other, [21]).await;
        log.next_follow_fails.store(true, Relaxed);
        log.edit(|state| state.head = 22);
        other
    };
    let (mut resumed, _other) = tokio::join!(biased; resume(&hub, 10), meanwhile);
    expect(&mut resumed, 11..=22).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_though_its_first_read_is_lost() {
    let (log, hub) = hub();
    log.edit(|state| state.head = 20);
    log.next_read_fails.store(true, Relaxed);
    expect(&mut resume(&hub, 10).await, 11..=20).await;
}

#[tokio::test(start_paused = true)]
async fn an_empty_page_below_the_head_leaves_no_gap() {
    let (log, hub) = hub();
    log.edit(|state| state.head = 20);
    log.next_read_is_stale.store(true, Relaxed);
    let mut resumed = resume(&hub, 10).await;
    log.edit(|state| state.head = 21);
    expect(&mut resumed, 11..=21).await;
}

#[tokio::test(start_paused = true)]
async fn a_head_that_is_behind_the_shared_reader_leaves_no_gap() {
    let (log, hub) = hub();
    let mut other = subscribe(&hub, Filter::all()).await;
    log.edit(|state| state.head = 10);
    expect(&mut other, 1..=10).await;
    log.next_head_is_stale.store(true, Relaxed);
    let mut resumed = resume(&hub, 9).await;
    log.edit(|state| state.head = 11);
    expect(&mut resumed, 10..=11).await;
}

#[tokio::test(start_paused = true)]
async fn an_event_that_was_passed_over_as_a_watch_began_leaves_no_gap() {
    let (log, hub) = hub();
    let _other = subscribe(&hub, Filter::all().key("other")).await;
    log.next_follow_passes_over.store(true, Relaxed);
    log.edit(|state| state.head = 1);
    sleep(Duration::from_millis(1)).await;
    log.next_head_is_stale.store(true, Relaxed);
    let mut resumed = resume(&hub, 0).await;
    log.edit(|state| state.head = 2);
    expect(&mut resumed, 1..=2).await;
}

#[tokio::test(start_paused = true)]
async fn watches_that_replay_and_stall_have_bounded_memory_and_hold_up_no_other() {
    const MOST_COPIES: usize = 40 * 50;
    let (log, hub) = hub();
    log.edit(|state| state.head = 200);
    log.reads_are_slow.store(true, Relaxed);
    let resuming = futures::future::join_all((0..300).map(|_| resume(&hub, 0)));
    let on_their_way = async {
        sleep(Duration::from_millis(5)).await;
        log.copies_in_memory()
    };
    let (mut stalled, on_their_way) = tokio::join!(resuming, on_their_way);
    assert!(on_their_way <= MOST_COPIES, "{on_their_way}");
    assert!(log.copies_in_memory() <= MOST_COPIES);

    // Each is left in the middle of reading its second page.
    for stream in &mut stalled {
        expect(stream, 1..=50).await;
        tokio::task::yield_now().await;
        assert!(stream.next().now_or_never().is_none());
    }
    let another = async { expect(&mut resume(&hub, 0).await, 1..=200).await };
    let served = tokio::time::timeout(Duration::from_secs(60), another).await;
    served.unwrap();
    assert!(log.copies_in_memory() <= MOST_COPIES);
    for stream in &mut stalled {
        expect(stream, 51..=200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn resuming_does_not_wait_behind_the_reads_of_other_watches() {
    let (log, hub) = hub();
    log.edit(|state| state.head = 3);
    log.reads_are_slow.store(true, Relaxed);
    let started = tokio::time::Instant::now();
    let streams = futures::future::join_all((0..200).map(|_| resume(&hub, 0))).await;
    assert!(started.elapsed() < Duration::from_millis(30));
    for mut stream in streams {
        expect(&mut stream, 1..=3).await;
    }
}
