use crate::backend::{self, Action, Committed, TtlRule, Write};
use crate::json::{naming, to_json};
use crate::limits::{check_key, check_size};
use crate::meter::{self, Timing};
use crate::request::flight::{Risk, within};
use crate::request::{
    Delete, Get, Increment, Put, TouchBuilder, Transaction, WriteRequest, deadline_rule,
};
use crate::{
    Entry, Filter, IntoValue, KeyInfo, Listing, Reconcile, Result, Scope, Store, Ttl, Typed, Value,
    Watch,
};
use futures::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::future::ready;
use std::time::Duration;
use tracing::{Instrument, debug_span};

/// How many writes `clear` and `reconcile` keep in flight, so that backends can batch them.
pub(crate) const BULK_CONCURRENCY: usize = 64;

/// Reads and writes the keys of one scope. It is cheap to clone.
///
/// A key is any text that is not empty, up to 512 bytes; no character is special.
#[derive(Debug, Clone)]
pub struct ScopedStore {
    store: Store,
    scope: Scope,
    default_ttl: Option<Ttl>,
}

impl ScopedStore {
    pub(crate) fn new(store: Store, scope: Scope) -> Self {
        Self {
            store,
            scope,
            default_ttl: None,
        }
    }

    /// A handle on the same scope whose writes set this TTL, counted anew from each, unless they
    /// have a TTL setter of their own. So the state of a run that is killed goes away.
    ///
    /// That covers puts, increments, updates, reconciles and transactions, but not a transaction's
    /// fence or a fenced value, which must outlast every former holder.
    pub fn with_default_ttl(&self, ttl: Duration) -> Result<Self> {
        let default_ttl = Some(Ttl::new(ttl)?);
        Ok(Self {
            default_ttl,
            ..self.clone()
        })
    }

    /// The store that the scope is in.
    #[inline]
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The scope. An instance scope has its id.
    #[inline]
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Reads a key: its [`Entry`], or `None` if it is absent or expired.
    #[inline]
    pub fn get<'a>(&'a self, key: &'a str) -> Get<'a> {
        Get::new(self, key)
    }

    /// Reads a key's value as JSON.
    pub async fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let entry = self.get(key).await?;
        entry.map(|entry| entry.value().json_of(key)).transpose()
    }

    /// Like [`Self::get_json`], with the entry's revision and times.
    pub async fn get_typed<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Typed<T>>> {
        let typed = self.get(key).await?.map(|entry| entry.typed());
        typed.transpose().map_err(naming(key))
    }

    /// Reads up to 100 keys at one instant, and gives their entries in the same order.
    pub async fn get_many<K: AsRef<str>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Entry>>> {
        let keys = keys.into_iter().map(|key| key.as_ref().to_owned());
        let reading = keys.fold(self.transaction(), Transaction::read);
        let reads = reading.await?.applied().map(|it| it.reads);
        Ok(reads.into_iter().flatten().map(|it| it.1).collect())
    }

    /// Writes a value and gives its revision. Without a TTL setter, it clears any deadline.
    #[inline]
    pub fn put<'a>(&'a self, key: &'a str, value: impl IntoValue<'a>) -> Put<'a> {
        let action = Action::Put(value.into_value());
        WriteRequest::new(self, key, Write::new(action, self.ttl_or(TtlRule::None)))
    }

    /// Like [`Self::put`], with the value written as JSON.
    pub fn put_json<'a, T: Serialize + ?Sized>(&'a self, key: &'a str, value: &T) -> Put<'a> {
        match to_json(key, value) {
            Ok(json) => self.put(key, json),
            Err(error) => self.put(key, "").refuse(error),
        }
    }

    /// Adds 1, or [another amount](Increment::by), to a counter and gives the new count.
    ///
    /// An absent key counts as 0. The count is stored as decimal text, and a value is a count only
    /// in that exact form: no `+`, leading zero or white space. Without a TTL setter, the deadline
    /// stays.
    #[inline]
    pub fn increment<'a>(&'a self, key: &'a str) -> Increment<'a> {
        WriteRequest::new(
            self,
            key,
            Write::new(Action::Add(1), self.ttl_or(TtlRule::Keep)),
        )
    }

    /// Changes a key's TTL and keeps its value, as in `touch(key).ttl(duration).await`. It gives
    /// the new revision, or `None` if the key is absent.
    pub fn touch<'a>(&'a self, key: &'a str) -> TouchBuilder<'a> {
        TouchBuilder::new(self, key)
    }

    /// Deletes a key, and tells whether it existed.
    pub fn delete<'a>(&'a self, key: &'a str) -> Delete<'a> {
        WriteRequest::new(self, key, Write::new(Action::Delete, TtlRule::None))
    }

    /// Checks, reads and writes up to 100 keys of this scope, together or not at all.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let jobs = kv_memory::open().cluster();
    /// let seen = jobs.put("pending.17", "resize").await?;
    ///
    /// let claim = || {
    ///     let moved = jobs.transaction().check("pending.17", seen).delete("pending.17");
    ///     moved.put("running.17", "resize").increment("claims")
    /// };
    /// assert!(claim().await?.is_applied());
    /// assert!(!claim().await?.is_applied());
    /// # Ok(()) }
    /// ```
    pub fn transaction(&self) -> Transaction<'_> {
        Transaction::new(self)
    }

    /// Commits a ready-made transaction, such as one that came over a network, after checking it
    /// against every limit.
    pub async fn commit(&self, transaction: backend::Transaction<'_>) -> Result<Committed> {
        transaction.check_shape()?;
        for step in transaction.steps() {
            let check = || {
                if step.write.action != Action::None {
                    self.check_write(&step.key, step.write.action.value())?;
                }
                match step.write.ttl {
                    TtlRule::At(deadline) => deadline_rule(deadline).map(drop),
                    _ => Ok(()),
                }
            };
            check().map_err(|error| transaction.blame(&step.key, error))?;
        }
        let (bucket, scope, keys) = (self.store.bucket(), &self.scope, transaction.steps().len());
        let risk = match transaction.writes() {
            _ if keys == 0 => return Ok(Committed::default()),
            true => Risk::Write,
            false => Risk::Read,
        };
        let span = debug_span!(target: "kv_core", "transaction", %bucket, ?scope, keys);
        tokio::task::coop::consume_budget().await;
        let timing = Timing::start(&meter::TRANSACTION);
        let reply = span.in_scope(|| self.store.backend().commit(scope, transaction));
        let timeout = self.store.options().get_timeout();
        within(timeout, risk, timing, reply).instrument(span).await
    }

    /// Lists the entries whose keys start with `prefix`. An empty prefix lists the whole scope.
    pub fn list(&self, prefix: &str) -> Listing {
        self.store.list(self.scope.clone(), prefix)
    }

    /// Like [`Self::list`], without fetching the values.
    pub fn keys(&self, prefix: &str) -> Listing<KeyInfo> {
        self.store.keys(self.scope.clone(), prefix)
    }

    /// Deletes the keys that start with `prefix`, each with its event, and counts them. It is not
    /// atomic: after a failure, any of them may be gone, and running it again is safe.
    pub async fn clear(&self, prefix: &str) -> Result<u64> {
        let (bucket, scope) = (self.store.bucket(), &self.scope);
        self.keys(prefix)
            .map_ok(|listed| async move { self.delete(listed.key()).await })
            .try_buffer_unordered(BULK_CONCURRENCY)
            .try_fold(0, |count, existed| ready(Ok(count + u64::from(existed))))
            .instrument(debug_span!(target: "kv_core", "clear", %bucket, ?scope, prefix))
            .await
    }

    /// Watches the keys that start with `prefix`. [`Store::watch`] takes finer filters.
    pub async fn watch(&self, prefix: &str) -> Result<Watch> {
        let filter = Filter::new(self.scope.clone()).prefix(prefix);
        self.store.watch(filter).await
    }

    /// Makes the keys under `prefix` equal to `entries`, whose keys are relative to the prefix.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> kv_core::Result<()> {
    /// let config = kv_memory::open().cluster();
    /// config.put("flows/old", "…").await?;
    ///
    /// let done = config.reconcile("flows/", [("orders", "v1")]).prune(true).await?;
    /// assert_eq!(done.put, ["flows/orders"]);
    /// assert_eq!(done.deleted, ["flows/old"]);
    /// # Ok(()) }
    /// ```
    pub fn reconcile<K: AsRef<str>, V: Into<Value>>(
        &self,
        prefix: &str,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Reconcile {
        let full = |(key, value): (K, V)| ([prefix, key.as_ref()].concat(), value.into());
        let entries = entries.into_iter().map(full).collect();
        Reconcile::new(self.clone(), prefix.to_owned(), entries)
    }

    /// The rule of a write that has no TTL setter.
    #[inline]
    pub(crate) fn ttl_or(&self, otherwise: TtlRule) -> TtlRule {
        self.default_ttl.map_or(otherwise, TtlRule::After)
    }

    #[inline]
    pub(crate) fn check_write(&self, key: &str, value: Option<&[u8]>) -> Result<()> {
        self.store.check_writable()?;
        self.check_entry(key, value)
    }

    #[inline]
    pub(crate) fn check_entry(&self, key: &str, value: Option<&[u8]>) -> Result<()> {
        check_key(key)?;
        let limit = self.store.options().get_max_value_bytes();
        check_size("value", value.map_or(0, <[u8]>::len), limit)
    }
}
