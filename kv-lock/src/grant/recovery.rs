//! Keeping a lock exclusive through a disruption: a loss of writes, or a jump of the store's clock.
//!
//! After one, a free key proves nothing. So the lock is granted to nobody until the longest lease
//! that anyone may have had is over, or until someone who knows better gives the all-clear: the
//! guard that held it throughout, or whoever breaks it.
//!
//! | Key | Holds |
//! |---|---|
//! | `long.NAME.MILLIS` | nothing; a TTL above the default was granted within the last day |
//! | `safe.NAME` | the all-clear |

use crate::record::{Countdown, Stored};
use crate::{DEFAULT_TTL, Holder, Lock, LockName};
use futures::future::try_join4;
use kv_core::backend::{Cause, Disruption};
use kv_core::limits::MAX_TTL;
use kv_core::{Entry, Error, ErrorKind, Result, Revision, ScopedStore, Store, Timestamp, Ttl};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep_until};

/// How long both keys outlast a grant: enough for a daily job, and for a jump of any time zone.
const MEMORY: Duration = Duration::from_secs(26 * 60 * 60);
/// How often a handle that keeps taking a lock notes its long TTL anew.
const NOTE_INTERVAL: Duration = Duration::from_secs(60 * 60);
/// Handles may date one disruption a second apart. An all-clear must be later than each date.
const DATING_ERROR: Duration = Duration::from_millis(1200);
/// Even a caller who does not wait sits out this much of a jump of the clock.
const BRIEF_WAIT: Duration = Duration::from_secs(2);

/// What a lock's handle has learned, so that it need not ask again.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Knowledge {
    /// The wait for every disruption up to here is over.
    recovered: Option<Instant>,
    /// When the lock was first seen free after the latest disruption.
    free: Option<Instant>,
    /// When the handle's TTL was last noted.
    noted: Option<Instant>,
}

/// A wait that is not over yet.
#[derive(Debug)]
pub(crate) struct Recovery {
    /// Stands for whoever may still hold the lock.
    pub(crate) holder: Holder,
    pub(crate) ends: Instant,
}

impl Recovery {
    /// Whether it is for a jump of the clock, and nearly over.
    pub(crate) fn is_brief_step(&self) -> bool {
        matches!(self.holder.disruption(), Some(Cause::ClockStep(_)))
            && self.ends <= Instant::now() + BRIEF_WAIT
    }
}

/// Says that at `time`, on the store's clock, the lock had no holder but the one in its key.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AllClear {
    time: Timestamp,
    /// Whether the lock was broken, so that no earlier grant may come back.
    broken: bool,
    #[serde(skip)]
    revision: Option<Revision>,
}

/// When the latest disruption was, if that is after `since`.
pub(crate) fn disruption_after(scoped: &ScopedStore, since: Option<Instant>) -> Option<Instant> {
    let times = disruptions(scoped).into_iter().map(|it| it.at);
    times.max().filter(|at| Some(*at) > since)
}

fn disruptions(scoped: &ScopedStore) -> Vec<Disruption> {
    scoped.store().backend().disruptions(scoped.scope())
}

/// Reads a key by a commit, after which the handle knows of every disruption.
pub(crate) async fn read_current(scoped: &ScopedStore, key: &str) -> Result<Option<Entry>> {
    Ok(scoped.get_many([key]).await?.pop().flatten())
}

impl Lock {
    /// The wait that the disruptions known to this handle call for. Without any, it costs no I/O.
    pub(crate) async fn recovery(&self) -> Result<Option<Recovery>> {
        match self.may_be_recovering() {
            true => Box::pin(self.reckon_recovery()).await,
            false => Ok(None),
        }
    }

    pub(crate) fn may_be_recovering(&self) -> bool {
        let recovered = self.knowledge().recovered;
        disruption_after(&self.scoped, recovered).is_some()
    }

    async fn reckon_recovery(&self) -> Result<Option<Recovery>> {
        let (disruptions, known) = (disruptions(&self.scoped), *self.knowledge());
        let latest = disruptions.iter().map(|it| it.at).max();
        let asked = Instant::now();
        let (longest, info, all_clear, main) = try_join4(
            self.longest_lease(),
            self.scoped.store().info(),
            AllClear::read(&self.scoped, &self.name),
            self.scoped.get(self.name.main_key()),
        )
        .await?;

        let is_free = main.is_none() && self.limit == 1;
        let was_free = known.free.filter(|free| Some(*free) >= latest);
        let free = was_free.or(is_free.then(Instant::now));
        self.knowledge().free = free;
        let cleared = all_clear.and_then(|it| it.instant(asked, info.now));
        let last_to_end = (disruptions.iter())
            .filter(|it| Some(it.at) > known.recovered.max(cleared))
            .map(|it| (end_of_wait(it, longest, free), it))
            .max_by_key(|(ends, _)| *ends);
        let Some((ends, disruption)) = last_to_end.filter(|(ends, _)| *ends > asked) else {
            self.knowledge().recovered = latest;
            return Ok(None);
        };
        let age = asked.saturating_duration_since(disruption.at);
        let since = SystemTime::from(info.now).checked_sub(age);
        let since = since.map_or(info.now, Timestamp::from);
        let until = info.now.saturating_add(ends - asked);
        let holder = Holder::unknown(disruption.cause, since, until);
        Ok(Some(Recovery { holder, ends }))
    }

    /// The notes may have been lost with the grant, so they only ever lengthen the wait.
    async fn longest_lease(&self) -> Result<Duration> {
        let prefix = self.name.long_ttl_prefix();
        let notes = self.scoped.keys(&prefix).to_vec().await?;
        let millis = |key: &str| key.strip_prefix(&prefix)?.parse().ok();
        let noted = notes.iter().filter_map(|note| millis(note.key())).max();
        let noted = Duration::from_millis(noted.unwrap_or(0)).min(MAX_TTL);
        let assumed = self.longest_ttl.max(self.ttl).as_duration();
        Ok(noted.max(assumed))
    }

    /// Notes the TTL of a grant that was just made, unless this handle did so lately.
    pub(crate) async fn note_grant(&self, grant: &Stored) -> Result<()> {
        let (now, noted) = (Instant::now(), self.knowledge().noted);
        if noted.is_none_or(|noted| now >= noted + NOTE_INTERVAL)
            || disruption_after(&self.scoped, noted).is_some()
        {
            note_ttl(grant).await?;
            self.knowledge().noted = Some(now);
        }
        Ok(())
    }
}

/// A jump of the clock takes only its own length off a grant, so a lock that was then seen free has
/// no holder that much later.
fn end_of_wait(disruption: &Disruption, longest: Duration, free: Option<Instant>) -> Instant {
    let lease_over = disruption.at + longest;
    match (disruption.cause, free) {
        (Cause::ClockStep(step), Some(free)) => lease_over.min(free + step.min(longest)),
        _ => lease_over,
    }
}

/// Refuses a TTL whose note could be lost with its grant. A newcomer would then wait only for the
/// default TTL, and take the lock from under its holder.
pub(crate) fn check_ttl(store: &Store, ttl: Ttl) -> Result<()> {
    let ttl = ttl.as_duration();
    if ttl <= DEFAULT_TTL || !store.backend().may_forget_locks() {
        return Ok(());
    }
    let message = format!(
        "a lock's TTL of {ttl:?} is too long for a store that can lose it in a restart: give at \
         most {DEFAULT_TTL:?} and renew it, or use a store that syncs every write (not \
         durability=server, synchronous=normal or a served memory:)"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Leaves word of a TTL that is longer than others would assume.
pub(crate) async fn note_ttl(grant: &Stored) -> Result<()> {
    let ttl = grant.ttl.as_duration();
    if ttl > DEFAULT_TTL {
        let key = format!("{}{}", grant.name.long_ttl_prefix(), ttl.as_millis());
        let lifetime = (ttl + MEMORY).min(MAX_TTL);
        grant.scoped.put(&key, "").ttl(lifetime).await?;
    }
    Ok(())
}

impl AllClear {
    /// One that cannot be read counts for nothing.
    pub(crate) async fn read(scoped: &ScopedStore, name: &LockName) -> Result<Option<Self>> {
        let entry = scoped.get(&name.all_clear_key()).await?;
        Ok(entry.and_then(|entry| {
            let revision = Some(entry.revision());
            let read = entry.value().json().ok()?;
            Some(Self { revision, ..read })
        }))
    }

    /// Gives the all-clear for a disruption at `at`: as the guard whose `countdown` this is, if it
    /// is still running by then, or else as someone who has broken the lock.
    pub(crate) async fn give(
        scoped: &ScopedStore,
        name: &LockName,
        at: Instant,
        countdown: Option<Countdown>,
    ) -> Result<()> {
        sleep_until(at + DATING_ERROR).await;
        // It carries its own time, so it stays true however late the write arrives.
        let all_clear = Self {
            time: scoped.store().info().await?.now,
            broken: countdown.is_none(),
            revision: None,
        };
        if !countdown.is_some_and(Countdown::is_over) {
            let key = name.all_clear_key();
            scoped.put_json(&key, &all_clear).ttl(MEMORY).await?;
        }
        Ok(())
    }

    /// Whether [`Self::give`] would not have to wait.
    pub(crate) fn is_due(at: Instant) -> bool {
        at.elapsed() >= DATING_ERROR
    }

    pub(crate) fn follows(&self, revision: Revision) -> bool {
        self.revision > Some(revision)
    }

    /// Whether the lock was broken after the last write of `grant`.
    pub(crate) async fn has_broken(grant: &Stored) -> Result<bool> {
        let all_clear = Self::read(&grant.scoped, &grant.name).await?;
        Ok(all_clear.is_some_and(|it| it.broken && it.follows(grant.revision())))
    }

    /// Its time on our clock, or a little earlier, given that the store's showed `now` after `asked`.
    fn instant(&self, asked: Instant, now: Timestamp) -> Option<Instant> {
        let age = now.as_micros().checked_sub(self.time.as_micros())?;
        asked.checked_sub(Duration::from_micros(age))
    }
}
