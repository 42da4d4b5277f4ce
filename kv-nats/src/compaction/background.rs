//! Looks after a stream for as long as the store is open.

use super::{Census, Occasion, TICK, compact_if_due, expire_all, lapse, recover};
use crate::conversion;
use crate::jetstream::Attempt;
use crate::shard::Shard;
use crate::streams::{Part, Streams};
use kv_core::{Error, Reclaimed, Timestamp};
use std::sync::Arc;
use tokio::time::{Instant, sleep};

/// A handle that writes nothing looks at a stream once in this many ticks.
const IDLE_TICKS: u32 = 10;
/// Searching another tool's bucket for overdue entries takes at most one part in this many of the time.
const SEARCH_DUTY: u32 = 100;
/// A census is kept for the next round only so many ticks: rarer rounds cost little.
const CENSUS_TICKS: u32 = 120;

struct Housekeeper {
    streams: Arc<Streams>,
    idle_ticks: u32,
    /// The stream's last sequence at the last look.
    checked: u64,
    search: Option<Search>,
    /// What this handle's last round left.
    remainder: Option<Census>,
    /// The ticks since then.
    remainder_age: u32,
}

/// The last search for overdue entries.
struct Search {
    through: u64,
    next_deadline: Option<Timestamp>,
    rest_until: Instant,
}

pub(crate) async fn run_in_background(streams: Arc<Streams>, part: Part) {
    let mut keeper = Housekeeper {
        streams: streams.clone(),
        idle_ticks: 0,
        checked: 0,
        search: None,
        remainder: None,
        remainder_age: 0,
    };
    loop {
        sleep(TICK).await;
        keeper.idle_ticks += 1;
        let end = keeper.remainder_end();
        let shard = streams.shards().find(|it| it.stream.part == part);
        let outcome = match shard {
            Some(shard) => keeper.look_after(shard).await,
            None => keeper.look_for_scopes().await,
        };
        keeper.age_remainder(end);
        let Err(error) = outcome.map_err(Error::from) else {
            continue;
        };
        tracing::debug!(target: "kv_nats", %error, "compaction stopped");
        if !error.is_transient() {
            shard.inspect(|shard| report(shard, &error));
            sleep(TICK * IDLE_TICKS).await;
            keeper.idle_ticks = IDLE_TICKS;
        }
    }
}

fn report(shard: &Shard, error: &Error) {
    let trouble = format!("this handle cannot compact {}: {error}", shard.stream.name);
    if shard.trouble.lock().replace(trouble.clone()).as_ref() != Some(&trouble) {
        tracing::warn!(target: "kv_nats", "{trouble}");
    }
}

impl Housekeeper {
    fn remainder_end(&self) -> Option<u64> {
        self.remainder.as_ref().map(|census| *census.range.end())
    }

    /// Ends a tick, before which the remainder ended at `end`.
    fn age_remainder(&mut self, end: Option<u64>) {
        self.remainder_age += 1;
        if self.remainder_end() != end {
            self.remainder_age = 0;
        } else if self.remainder_age >= CENSUS_TICKS {
            (self.remainder, self.remainder_age) = (None, 0);
        }
    }

    /// Another handle may have created their stream, or left a conversion unfinished.
    async fn look_for_scopes(&mut self) -> Attempt<()> {
        if self.idle_ticks < IDLE_TICKS {
            return Ok(());
        }
        self.idle_ticks = 0;
        self.streams.convert(conversion::Occasion::Unasked).await
    }

    async fn look_after(&mut self, shard: &Shard) -> Attempt<()> {
        let streams = &*self.streams;
        shard.keep_current(shard.deadline()).await?;
        if shard.stream.part == Part::Scopes {
            streams.note_restart(shard.deadline()).await?;
            conversion::tidy(streams, conversion::Occasion::Unasked).await?;
        }
        lapse::own_up(shard).await?;
        let Ok(_turn) = shard.compacting.try_lock() else {
            return Ok(());
        };
        if shard.newest() == self.checked && self.idle_ticks < IDLE_TICKS {
            return Ok(());
        }
        let (facts, info) = shard.refresh(shard.deadline()).await?;
        (self.checked, self.idle_ticks) = (info.state.last_seq, 0);
        let remainder = &mut self.remainder;
        match facts.label {
            Some(_) => {
                match compact_if_due(streams, shard, Occasion::Background, remainder).await {
                    Err(fault) if fault.is_full() => {
                        recover(streams, shard, &mut Reclaimed::default()).await?;
                    }
                    compacted => compacted?,
                }
            }
            None if shard.settings.may_configure() => self.expire_unread(shard).await?,
            None => {}
        }
        *shard.trouble.lock() = None;
        Ok(())
    }

    /// Another tool's bucket has no rounds, and its stock clients would see overdue entries for ever.
    async fn expire_unread(&mut self, shard: &Shard) -> Attempt<()> {
        let began = Instant::now();
        if let Some(search) = &self.search {
            let now = shard.estimate(shard.deadline()).await?;
            let is_due = search.next_deadline.is_some_and(|deadline| deadline <= now);
            if began < search.rest_until || (search.through == self.checked && !is_due) {
                return Ok(());
            }
        }
        let next_deadline = expire_all(shard, &mut Reclaimed::default()).await?;
        self.search = Some(Search {
            through: self.checked,
            next_deadline,
            rest_until: began + began.elapsed() * SEARCH_DUTY,
        });
        Ok(())
    }
}
