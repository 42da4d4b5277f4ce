//! Proof that a replicated stream's leader still leads.

use crate::jetstream::{Attempt, Fault, Published, REPEAT_AFTER, unavailable};
use crate::link::pause;
use crate::record::{Life, impossible_headers};
use crate::shard::Shard;
use crate::subject::BARRIER;
use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SEQUENCE;
use bytes::Bytes;
use kv_core::{Error, ErrorKind};
use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A replica waits at least four seconds for its leader before it stands for election.
const LEASE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Barriers {
    /// When the latest was sent, and its sequence.
    latest: tokio::sync::Mutex<Option<(Instant, u64)>>,
    /// Until when no other leader can be elected, by the word of the present one.
    lease: Mutex<Option<Instant>>,
}

impl Shard {
    /// A sequence that the stream had reached at some moment during this call, or 0 without
    /// replicas or with only a [lease](Self::renew_lease). Concurrent calls share a write.
    pub(crate) async fn barrier(&self, until: Instant) -> Attempt<u64> {
        let called = Instant::now();
        if !self.facts().is_replicated() {
            return Ok(0);
        } else if !self.can_confirm() {
            return self.renew_lease(until).await.map(|()| 0);
        }
        let latest = timeout_at(until, self.barriers.latest.lock()).await;
        let mut latest = latest.map_err(|_| unconfirmed())?;
        if let Some((_, sequence)) = latest.filter(|(sent, _)| *sent >= called) {
            return Ok(sequence);
        }
        let sent = Instant::now();
        let sequence = self.write_barrier(until).await.map_err(explain_refusal)?;
        *latest = Some((sent, sequence));
        Ok(sequence)
    }

    pub(crate) async fn write_barrier(&self, until: Instant) -> Attempt<u64> {
        let stores = self.facts().stores_barriers();
        let headers = match stores {
            true => Life::Ended.headers().unwrap_or_default(),
            false => impossible_headers(NATS_EXPECTED_LAST_SEQUENCE),
        };
        match self.pass(BARRIER, headers, until).await? {
            Published::Stored(sequence) => Ok(sequence),
            Published::Conflict(Some(sequence)) if !stores => Ok(sequence),
            _ => Err(unconfirmed().into()),
        }
    }

    /// Sends a message that may be stored any number of times, until it is stored or in conflict.
    pub(super) async fn pass(
        &self,
        subject: &str,
        headers: HeaderMap,
        until: Instant,
    ) -> Attempt<Published> {
        let (headers, empty) = (|| Some(headers.clone()), Bytes::new());
        for tries in 0.. {
            let patience = until.min(Instant::now() + REPEAT_AFTER * (tries + 1));
            let sent = self.send(subject, Life::Ended, headers, &empty, patience);
            match sent.await {
                Ok(answer @ (Published::Stored(_) | Published::Conflict(_))) => return Ok(answer),
                Err(fault) if !fault.is_transient() => return Err(fault),
                _ if !pause(tries + 2, until).await => break,
                _ => {}
            }
        }
        Err(unconfirmed().into())
    }

    /// Whether reads need confirming, and the URL has not given that up.
    pub(super) fn can_confirm(&self) -> bool {
        self.facts().is_replicated() && !self.settings.read_only
    }

    pub(super) fn has_lease(&self) -> bool {
        (self.barriers.lease.lock()).is_some_and(|end| Instant::now() < end)
    }

    /// Without barriers, this waits for a leader that has just heard from its replicas. It rules out
    /// one that is cut off, though not one that answers in the instant after it was frozen.
    pub(crate) async fn renew_lease(&self, until: Instant) -> Attempt<()> {
        let mut tries = 4;
        while !self.has_lease() {
            let asked = Instant::now();
            let silence = self.refresh(until).await?.1.since_majority();
            *self.barriers.lease.lock() = silence.map(|it| asked + LEASE.saturating_sub(it));
            tries += 1;
            if !self.has_lease() && !pause(tries, until).await {
                return Err(unconfirmed().into());
            }
        }
        Ok(())
    }
}

/// Where no barrier can be written there is only the lease, and the user must ask for that.
///
/// Nothing else will do. A purge passes through the replicas without room, but its answer names
/// neither a sequence nor a server, and a direct read cannot be aimed at each of a majority.
pub(super) fn explain_refusal(fault: Fault) -> Fault {
    let remedy = match fault.kind() {
        _ if !fault.bars_writing() => return fault,
        ErrorKind::Full => "raise the limit",
        _ => "allow that",
    };
    let advice = format!(
        "with replicas it takes a write to confirm a read: {remedy}, or add read_only=true to the \
         URL, which accepts a rare old value"
    );
    Error::from(fault).context(advice).into()
}

pub(super) fn unconfirmed() -> Error {
    unavailable(
        "no leader of the bucket's replicas confirmed a read in time (a user whose writes never \
         reach it needs read_only=true)",
    )
}
