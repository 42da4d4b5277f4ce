//! How many replicas of a primary could be promoted.
//!
//! The primary's own count is 0 exactly when it is cut off, which is when waiting matters most. So
//! it can only add to the count of those who promote: the sentinels, or the Cluster.

use parking_lot::Mutex;
use redis::InfoDict;
use std::time::Duration;
use tokio::time::Instant;

/// How long the primary's count stands.
const COUNT_LASTS: Duration = Duration::from_millis(500);
/// After this long without a word from the sentinels, we may be on the wrong side of a partition.
const MONITORED_LASTS: Duration = Duration::from_secs(3);
/// A replica that has just caught up looks like one that is loading, until a `WAIT` makes it answer.
const EXCUSED_AFTER: Duration = Duration::from_millis(200);
/// A replica acknowledges every second.
const LONGEST_LAG_SECONDS: u64 = 3;

/// A primary's replicas, as those who promote them see them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Monitored {
    pub(super) up: u32,
    pub(super) down: u32,
}

/// A primary's replicas, as it sees them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Attached {
    following: u32,
    /// Taking a first copy, which can last minutes.
    copying: u32,
}

#[derive(Default)]
pub(super) struct Replicas(Mutex<Counts>);

/// Each is dated by its question, since an answer can lie unread for any time.
#[derive(Default)]
struct Counts {
    attached: Attached,
    attached_at: Option<Instant>,
    copying_since: Option<Instant>,
    monitored: Monitored,
    monitored_at: Option<Instant>,
}

impl Replicas {
    pub(super) fn promotable(&self) -> u32 {
        let counts = self.0.lock();
        let (attached, monitored) = (counts.attached, counts.monitored);
        let seen_copying = counts.copying_since.zip(counts.attached_at);
        let is_excused = seen_copying.is_some_and(|(first, last)| last >= first + EXCUSED_AFTER)
            && is_within(counts.attached_at.min(counts.monitored_at), MONITORED_LASTS);
        let excused = if is_excused { attached.copying } else { 0 };
        // `WAIT` counts any replica, so one that nobody has noticed yet must not stand in.
        let noticed_or_not = attached.following.saturating_sub(monitored.down);
        noticed_or_not.max(monitored.up.saturating_sub(excused))
    }

    pub(super) fn is_count_due(&self) -> bool {
        !is_within(self.0.lock().attached_at, COUNT_LASTS)
    }

    /// Takes the primary's `INFO replication`.
    pub(super) fn count_attached(&self, facts: &InfoDict, asked: Instant) {
        let mut counts = self.0.lock();
        if counts.attached_at > Some(asked) {
            return;
        }
        let attached = Attached::read(facts);
        let goes_on = is_within(counts.attached_at, MONITORED_LASTS);
        let since = counts.copying_since.filter(|_| goes_on).unwrap_or(asked);
        counts.copying_since = (attached.copying > 0).then_some(since);
        (counts.attached, counts.attached_at) = (attached, Some(asked));
    }

    pub(super) fn set_monitored(&self, monitored: Monitored, asked: Instant) {
        let mut counts = self.0.lock();
        if counts.monitored_at <= Some(asked) {
            (counts.monitored, counts.monitored_at) = (monitored, Some(asked));
        }
    }

    /// Takes the word of a sentinel that may be cut off, or about to promote a replica that looks down.
    pub(super) fn suspect(&self, Monitored { up, down }: Monitored) {
        let mut counts = self.0.lock();
        counts.monitored.up = counts.monitored.up.max(up + down);
        counts.monitored_at = None;
    }
}

fn is_within(moment: Option<Instant>, age: Duration) -> bool {
    moment.is_some_and(|it| it.elapsed() < age)
}

impl Attached {
    fn read(facts: &InfoDict) -> Self {
        let has_written = facts.get::<u64>("master_repl_offset") > Some(0);
        let mut attached = Self::default();
        for line in (0..).map_while(|index| facts.get::<String>(&format!("slave{index}"))) {
            let value = |name| line.split(',').find_map(|pair| pair.strip_prefix(name));
            let number = |name| value(name).and_then(|it| it.parse::<u64>().ok());
            // One that is loading its copy is online already, but has acknowledged nothing.
            let is_loading = has_written && number("offset=") == Some(0);
            match value("state=") {
                _ if number("lag=") > Some(LONGEST_LAG_SECONDS) => {}
                Some("online") if !is_loading => attached.following += 1,
                _ => attached.copying += 1,
            }
        }
        attached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLLOWING: &str = "state=online,offset=9,lag=1";
    const SILENT: &str = "state=online,offset=9,lag=4";
    const COPYING: &str = "state=wait_bgsave,offset=0,lag=0";
    const LOADING: &str = "state=online,offset=0,lag=0";

    fn info(attached: &[&str]) -> InfoDict {
        let line = |(index, state)| format!("slave{index}:ip=::1,port=1,{state}\r\n");
        let lines: String = attached.iter().enumerate().map(line).collect();
        InfoDict::new(&format!("{lines}master_repl_offset:9"))
    }

    /// As counted twice.
    fn replicas(attached: &[&str], up: u32, down: u32) -> Replicas {
        let (replicas, now) = (Replicas::default(), Instant::now());
        replicas.count_attached(&info(attached), now - EXCUSED_AFTER);
        replicas.count_attached(&info(attached), now);
        replicas.set_monitored(Monitored { up, down }, now);
        replicas
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_is_read_late_changes_nothing() {
        let (replicas, earlier) = (replicas(&[], 1, 0), Instant::now() - COUNT_LASTS);
        replicas.count_attached(&info(&[LOADING]), earlier - EXCUSED_AFTER);
        replicas.count_attached(&info(&[LOADING]), earlier);
        replicas.set_monitored(Monitored { up: 0, down: 1 }, earlier);
        assert_eq!(replicas.promotable(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_has_just_reconnected_is_asked_before_it_is_excused() {
        let replicas = replicas(&[], 1, 0);
        replicas.count_attached(&info(&[LOADING]), Instant::now());
        tokio::time::advance(EXCUSED_AFTER).await;
        assert_eq!(replicas.promotable(), 1);
        replicas.count_attached(&info(&[LOADING]), Instant::now());
        assert_eq!(replicas.promotable(), 0);
    }

    #[test]
    fn the_count_has_every_replica_that_could_be_promoted_and_can_answer() {
        for (case, attached, up, down, expected) in [
            ("no monitor", &[FOLLOWING, SILENT, LOADING][..], 0, 0, 1),
            ("cut off", &[], 2, 0, 2),
            ("silent, but not down yet", &[SILENT], 1, 0, 1),
            ("down, but still attached", &[FOLLOWING], 0, 1, 0),
            ("not noticed yet", &[FOLLOWING, FOLLOWING], 1, 0, 2),
            ("rejoining", &[FOLLOWING, COPYING, LOADING], 3, 0, 1),
        ] {
            let found = replicas(attached, up, down).promotable();
            assert_eq!(found, expected, "{case}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_copy_excuses_a_replica_only_while_the_sentinels_are_heard() {
        let replicas = replicas(&[COPYING], 1, 0);
        assert_eq!(replicas.promotable(), 0);
        tokio::time::advance(MONITORED_LASTS).await;
        assert_eq!(replicas.promotable(), 1);
    }
}
