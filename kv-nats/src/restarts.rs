//! Notices that an unreplicated server has restarted, and so may have lost its latest writes.
//!
//! A server does not tell a client how long it has been up, but it has a new id after each start.
//! The first handle to see a new one stores it, and that message dates the restart for all. A power
//! cut can take such a message, so the first run is kept in the stream's label instead.

use crate::jetstream::Attempt;
use crate::label::Label;
use crate::record::{Life, Met};
use crate::shard::Shard;
use crate::subject::BOOT;
use bytes::Bytes;
use kv_core::backend::{Cause, Disruption};
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::Instant;

/// Stands for a run of the server that has ended, so that the stream begins with a restart.
pub(crate) const LOST_RUN: u64 = 1;

/// The run of the server that was last seen, and the restart that began it.
#[derive(Default)]
pub(crate) struct Restarts(Mutex<(Option<u64>, Option<Disruption>)>);

impl Restarts {
    pub(crate) fn latest(&self) -> Option<Disruption> {
        self.0.lock().1
    }
}

impl Shard {
    /// Refuses where a restart could lose a lock's grant and go unseen.
    pub(crate) fn require_visible_restarts(&self) -> Result<()> {
        let facts = self.facts();
        if facts.boot.is_some() || facts.is_replicated() || self.settings.syncs_every_write() {
            return Ok(());
        }
        let message = format!(
            "locks are refused, since a restart of the one server that holds {} could lose a grant \
             and cannot be seen through another server: connect to it directly, give the stream \
             three replicas, or set `sync_interval: always` there and add sync_interval=always to \
             the URL",
            self.stream.name
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Brings [`Restarts::latest`] up to date with the facts. Format 1 names no first run, so there
    /// the first that is seen counts as a restart, once a lock is granted.
    pub(crate) async fn note_restart(&self, grants: bool, until: Instant) -> Attempt<()> {
        let facts = self.facts();
        let mut first = facts.birth().map(|birth| birth.boot);
        let run = facts.boot.filter(|_| !self.settings.syncs_every_write());
        // A wait that a conversion carried over holds even where restarts lose nothing.
        let run = run.or(first.filter(|first| *first == LOST_RUN));
        let Some(boot) = run.filter(|_| run != self.restarts.0.lock().0) else {
            return Ok(());
        };
        if first.is_none_or(|first| first == 0) && Box::pin(self.last(BOOT, until)).await?.is_none()
        {
            match first {
                None if !grants => return Ok(()),
                None => {}
                Some(_) => first = Box::pin(self.label_first_run(boot, until)).await?,
            }
        }
        let age = match first == Some(boot) && boot != LOST_RUN {
            true => None,
            false => Some(Box::pin(self.time_since(boot, until)).await?),
        };
        let restart = age.map(|age| Disruption::new(Cause::Restart, age));
        *self.restarts.0.lock() = (Some(boot), restart);
        Ok(())
    }

    /// Makes this run the first of a stream whose creator could not tell, and so granted no lock.
    /// It gives the first run, if one is now known.
    async fn label_first_run(&self, boot: u64, until: Instant) -> Attempt<Option<u64>> {
        let change = |label: &mut Label| {
            if let Some(birth) = label.birth.as_mut().filter(|it| it.boot == 0) {
                birth.boot = boot;
            }
        };
        if !self.settings.may_configure() {
            return Ok(Some(boot));
        }
        match self.relabel(until, change).await {
            Err(fault) if !fault.bars_writing() => Err(fault),
            _ => Ok(self.facts().birth().map(|birth| birth.boot)),
        }
    }

    /// How long ago this run of the server was first seen. Any run dates the end of [`LOST_RUN`].
    async fn time_since(&self, boot: u64, until: Instant) -> Attempt<Duration> {
        let value = Bytes::from(boot.to_string());
        loop {
            let last = self.last(BOOT, until).await?;
            if let Some(last) = last.as_ref()
                && (last.value == value || boot == LOST_RUN)
                && let Some(age) = self.age_of(last, until).await?
            {
                return Ok(age);
            }
            let after = last.map_or(0, |it| it.sequence);
            let swap = self.swap(BOOT, after, Met::Nothing, Life::Forever, &value, until);
            match swap.await {
                Ok(None) => {}
                Err(fault) if !fault.bars_writing() => return Err(fault),
                Ok(Some(_)) | Err(_) => return Ok(Duration::ZERO),
            }
        }
    }
}
