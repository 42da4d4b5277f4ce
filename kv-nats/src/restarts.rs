//! Notices that an unreplicated server has restarted, and so may have lost its latest writes.
//!
//! A server does not tell a client how long it has been up, but it has a new id after each start.
//! The first handle to see a new one stores it, and that message dates the restart for all.

use crate::jetstream::Attempt;
use crate::label::Birth;
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::subject::BOOT;
use kv_core::backend::{Cause, Disruption};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// The run of the server that was last seen, and the restart that began it.
#[derive(Default)]
pub(crate) struct Restarts(Mutex<(Option<u64>, Option<Disruption>)>);

impl Restarts {
    pub(crate) fn latest(&self) -> Option<Disruption> {
        self.0.lock().1
    }

    pub(crate) async fn note(&self, shard: &Shard, birth: Birth, until: Instant) -> Attempt<()> {
        let boot = shard.facts().boot;
        let is_news = !shard.settings.syncs_every_write() && boot != self.0.lock().0;
        let Some(boot) = boot.filter(|_| is_news) else {
            return Ok(());
        };
        let age = match boot == birth.boot {
            true => None,
            false => Box::pin(time_since(shard, boot, birth, until)).await?,
        };
        *self.0.lock() = (
            Some(boot),
            age.map(|age| Disruption::new(Cause::Restart, age)),
        );
        Ok(())
    }
}

/// How long ago this run of the server was first seen, unless no other is known.
async fn time_since(
    shard: &Shard,
    boot: u64,
    birth: Birth,
    until: Instant,
) -> Attempt<Option<Duration>> {
    let (first_known, restarted) = (format!("{boot} first"), boot.to_string());
    loop {
        let last = shard.last(BOOT, until).await?;
        let text = match &last {
            Some(last) if last.value == first_known => return Ok(None),
            Some(last) if last.value == restarted => {
                let now = shard.now(until).await?;
                return Ok(Some(now.saturating_duration_since(last.origin().time)));
            }
            None if birth.boot == 0 => &first_known,
            _ => &restarted,
        };
        let (after, value) = (last.map_or(0, |it| it.sequence), text.clone().into());
        let swap = shard.swap(BOOT, after, Met::Nothing, Life::Forever, &value, until);
        match swap.await {
            Ok(None) => {}
            Err(fault) if !fault.bars_writing() => return Err(fault),
            Ok(Some(_)) | Err(_) => return Ok((*text == restarted).then_some(Duration::ZERO)),
        }
    }
}
