//! How often the watches of a handle poll, since SQLite cannot wake another process.

use kv_core::backend::{LogPage, Position};
use parking_lot::Mutex;
use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(20);

/// Often after a wanted event, and then less so. Other events do not count, or every commit would
/// wake every process that has a watch.
pub(crate) struct Pace(Mutex<Duration>);

impl Pace {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(SHORTEST))
    }

    /// How long to rest after reading `page` from a history that ends at `head`.
    pub(crate) fn pause_after(&self, page: &LogPage, head: Position) -> Option<Duration> {
        let mut next = self.0.lock();
        if page.has_wanted_events() {
            *next = SHORTEST;
            return None;
        }
        let pause = (page.end().sequence() >= head.sequence()).then_some(*next)?;
        *next = (pause + pause / 4).min(LONGEST);
        Some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kv_core::backend::Change;
    use kv_core::{Entry, Revision, Scope, StoreId, Timestamp};

    #[test]
    fn only_wanted_events_quicken_the_polls_and_a_backlog_never_waits() {
        let (epoch, pace) = (StoreId::random(), Pace::new());
        let at = |sequence| Position::new(epoch, sequence, 0);
        let mut unrelated = LogPage::new(at(0));
        unrelated.pass_over(at(1), Scope::cluster(), "other");
        let pauses = (0..20).map(|_| pace.pause_after(&unrelated, at(1)));
        assert_eq!(pauses.collect::<Vec<_>>()[19], Some(LONGEST));
        assert_eq!(pace.pause_after(&unrelated, at(9)), None);

        let entry = Entry::new(
            "v".into(),
            Revision::new(2),
            Timestamp::from_micros(2),
            None,
        );
        let change = Change::written(Scope::cluster(), "key", entry, None.into());
        let mut wanted = LogPage::new(at(1));
        wanted.push(at(2), change);
        assert_eq!(pace.pause_after(&wanted, at(2)), None);
        let idle = LogPage::new(at(2));
        assert_eq!(pace.pause_after(&idle, at(2)), Some(SHORTEST));
    }
}
