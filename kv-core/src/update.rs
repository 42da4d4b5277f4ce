//! Read, change and write back, by compare-and-swap.

use crate::backend::{Backoff, TtlRule};
use crate::json::to_json;
use crate::{Conditional, Entry, Error, ErrorKind, Result, Scope, ScopedStore, Value, quote};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

impl ScopedStore {
    /// Replaces a key's value with what `change` makes of it, and gives the new value. The
    /// deadline stays.
    ///
    /// `change` runs again if someone else writes the key in between, but its result is applied
    /// at most once. Tasks on one handle take turns. The whole update ends by the store's timeout:
    /// with [`Conflict`](ErrorKind::Conflict) if others kept winning, and with
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if a lost reply cannot be cleared up.
    pub async fn update<V: Into<Value>>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<&Value>) -> V,
    ) -> Result<Value> {
        self.try_update(key, |value| Ok(change(value))).await
    }

    /// Like [`Self::update`], with the value read and written as JSON.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let run = kv_memory::open().cluster();
    /// let add = |ids: Option<Vec<u32>>| [ids.unwrap_or_default(), vec![17]].concat();
    /// assert_eq!(run.update_json("done", add).await?, [17]);
    /// # Ok(()) }
    /// ```
    pub async fn update_json<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<T>) -> T,
    ) -> Result<T> {
        self.try_update_json(key, |value| Ok(change(value))).await
    }

    /// Like [`Self::update`], but an error from `change` ends the update and writes nothing.
    pub async fn try_update<V: Into<Value>, E: From<Error>>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<&Value>) -> Result<V, E>,
    ) -> Result<Value, E> {
        let twice =
            |value: Option<&Value>| change(value).map(Into::into).map(|it| (it.clone(), it));
        self.swap_until_applied(key, twice).await
    }

    /// Like [`Self::update_json`], but an error from `change` ends the update and writes nothing.
    pub async fn try_update_json<T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let as_json = |value: Option<&Value>| {
            let new = change(value.map(|it| it.json_of(key)).transpose()?)?;
            Ok((to_json(key, &new)?.into(), new))
        };
        self.swap_until_applied(key, as_json).await
    }

    async fn swap_until_applied<T, E: From<Error>>(
        &self,
        key: &str,
        mut change: impl FnMut(Option<&Value>) -> Result<(Value, T), E>,
    ) -> Result<T, E> {
        self.check_write(key, None)?;
        let timeout = self.store().options().get_timeout();
        let deadline = Instant::now() + timeout;
        let late = |kind, cause| {
            let message = format!("{} was not updated within {timeout:?}: {cause}", quote(key));
            Error::new(kind, message)
        };
        let crowded = || late(ErrorKind::Conflict, "other writers kept changing it");

        let place = self.store().updates().enter(self.scope(), key);
        let turn = timeout_at(deadline, place.turn.lock()).await;
        let _turn = turn.map_err(|_| late(ErrorKind::Conflict, "other updates were ahead"))?;
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(100));
        // A swap that is sent at the last moment could only end in doubt.
        let mut last_try = deadline - timeout / 10;
        loop {
            let began = Instant::now();
            if began >= last_try {
                return Err(crowded().into());
            }
            let seen = timeout_at(last_try, self.get(key)).await;
            let seen =
                seen.map_err(|_| late(ErrorKind::Unavailable, "the store is too slow"))??;
            let (value, output) = change(seen.as_ref().map(Entry::value))?;
            let swapped = timeout_at(deadline, self.swap(key, &value, seen.as_ref())).await;
            let silent = "the store did not answer, and may or may not have applied the change";
            if swapped.map_err(|_| late(ErrorKind::OutcomeUnknown, silent))?? {
                return Ok(output);
            }
            last_try = last_try.min(deadline.checked_sub(began.elapsed()).unwrap_or(began));
            let _ = timeout_at(last_try, backoff.pause()).await;
        }
    }

    /// Whether `value` replaced `seen`. It gives `false` only if it certainly never will.
    async fn swap(&self, key: &str, value: &Value, seen: Option<&Entry>) -> Result<bool> {
        let seen = seen.map(Entry::revision);
        let ttl = self.ttl_or(TtlRule::Keep);
        let send = || self.put(key, value).rule(Ok(ttl)).if_unchanged(seen);
        let doubt = match send().await {
            // A revision never comes back, so the same swap cannot succeed twice. Absence can.
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown && seen.is_some() => error,
            answer => return answer.map(|it| it.is_applied()),
        };
        let mut backoff = Backoff::for_outage();
        loop {
            match send().await {
                Ok(Conditional::Applied(_)) => return Ok(true),
                Err(error) if error.is_transient() => backoff.pause().await,
                // Even our own value there proves nothing: another update may have made the same.
                Ok(Conditional::Rejected(_)) | Err(_) => return Err(doubt),
            }
        }
    }
}

type Turn = Arc<tokio::sync::Mutex<()>>;

/// The keys that a handle's tasks are updating, and how many tasks are at each.
#[derive(Default)]
pub(crate) struct Queues(Mutex<HashMap<(Scope, String), (Turn, usize)>>);

struct Place<'a> {
    queues: &'a Queues,
    address: (Scope, String),
    turn: Turn,
}

impl Queues {
    fn enter(&self, scope: &Scope, key: &str) -> Place<'_> {
        let address = (scope.clone(), key.to_owned());
        let mut queues = self.0.lock();
        let (turn, tasks) = queues.entry(address.clone()).or_default();
        *tasks += 1;
        Place {
            queues: self,
            address,
            turn: turn.clone(),
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queues = self.queues.0.lock();
        match queues.get_mut(&self.address) {
            Some((_, tasks @ 2..)) => *tasks -= 1,
            _ => drop(queues.remove(&self.address)),
        }
    }
}
