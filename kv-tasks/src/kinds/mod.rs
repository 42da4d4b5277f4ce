//! The four kinds of task. Each turns its fields into an operation without I/O, and then runs it.

pub(crate) mod concurrency_lock;
pub(crate) mod kv_storage;
pub(crate) mod nats_kv_store;
pub(crate) mod trigger;

use crate::fields::{AnyField, Fields, Planned};
use crate::json::Json;
use crate::renewal::Setback;
use crate::report::Branch;
use crate::retry::RETRY;
use crate::stores::{BUCKET, CREDENTIALS_PATH, Place, Stores, URL};
use crate::view::View;
use concurrency_lock::Grants;
use kv_core::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    NatsKvStore,
    KvStorage,
    Trigger,
    ConcurrencyLock,
}

/// What a task does to a store.
pub(crate) enum Plan {
    NatsKvStore(nats_kv_store::Operation),
    KvStorage(kv_storage::Operation),
    ConcurrencyLock(concurrency_lock::Operation),
}

impl Plan {
    /// Tries once. Work on data stops if a lock is lost. A lock task changes the grants, so they
    /// are not renewed beside it.
    pub(crate) async fn attempt(
        &mut self,
        stores: &Stores,
        place: &Place,
        creates_bucket: bool,
        grants: &mut Grants,
    ) -> Result<(Json, Option<Branch>), Setback> {
        let store = stores.reach(place, creates_bucket);
        let output = match self {
            Self::ConcurrencyLock(operation) => return operation.run(stores, place, grants).await,
            Self::NatsKvStore(operation) => {
                let work = async { operation.run(&store.await?).await };
                grants.holdings().while_held(work).await
            }
            Self::KvStorage(operation) => {
                let work = async { operation.run(&store.await?, &View::Flow).await };
                grants.holdings().while_held(work).await
            }
        };
        Ok((output.map_err(Setback::Lost)??, None))
    }

    /// Whether the loss of a lock ends its retries. A release must run whatever became of the others.
    pub(crate) fn needs_locks(&self) -> bool {
        !matches!(self, Self::ConcurrencyLock(operation) if operation.is_release())
    }

    /// The store would refuse a value that is too large, but only after the earlier tasks have run.
    pub(crate) fn check_values(&self, limit: usize) -> Result<()> {
        let largest = match self {
            Self::NatsKvStore(operation) => operation.largest_value(),
            Self::KvStorage(operation) => operation.value_size(),
            Self::ConcurrencyLock(_) => None,
        };
        match largest {
            Some((key, bytes)) if bytes > limit => Err(Error::invalid(format!(
                "the value for the key {key:?} has {bytes} bytes; the limit is {limit}"
            ))),
            _ => Ok(()),
        }
    }
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [
        Self::NatsKvStore,
        Self::KvStorage,
        Self::Trigger,
        Self::ConcurrencyLock,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NatsKvStore => "nats_kv_store",
            Self::KvStorage => "kv_storage",
            Self::Trigger => "kv_storage_trigger",
            Self::ConcurrencyLock => "concurrency_lock",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "kv_store" => Some(Self::NatsKvStore),
            _ => Self::ALL.into_iter().find(|kind| kind.name() == name),
        }
    }

    pub(crate) fn is_from_n8n(self) -> bool {
        self != Self::NatsKvStore
    }

    pub(crate) fn fields(self) -> impl Iterator<Item = &'static dyn AnyField> {
        const REPLACEABLE: &[&dyn AnyField] = &[&URL, &CREDENTIALS_PATH];
        self.checked_fields().chain(REPLACEABLE.iter().copied())
    }

    /// The fields but for those that a run may replace without rendering them.
    pub(crate) fn checked_fields(self) -> impl Iterator<Item = &'static dyn AnyField> {
        const COMMON: &[&dyn AnyField] = &[&BUCKET, &RETRY];
        let own = match self {
            Self::NatsKvStore => nats_kv_store::FIELDS,
            Self::KvStorage => kv_storage::FIELDS,
            Self::Trigger => trigger::FIELDS,
            Self::ConcurrencyLock => concurrency_lock::FIELDS,
        };
        own.iter().chain(COMMON).copied()
    }

    /// Whether the task is known to need its bucket created.
    pub(crate) fn creates_bucket(self, fields: &Fields<'_>) -> bool {
        match self {
            Self::NatsKvStore => nats_kv_store::stores_values(fields),
            Self::KvStorage => kv_storage::stores_values(fields),
            Self::Trigger | Self::ConcurrencyLock => true,
        }
    }

    /// A trigger has no plan: it is the source of the execution, and passes its event on.
    pub(crate) fn plan(self, fields: &Fields<'_>) -> Planned<Option<Plan>> {
        Ok(Some(match self {
            Self::NatsKvStore => Plan::NatsKvStore(nats_kv_store::plan(fields)?),
            Self::KvStorage => Plan::KvStorage(kv_storage::plan(fields)?),
            Self::ConcurrencyLock => Plan::ConcurrencyLock(concurrency_lock::plan(fields)?),
            Self::Trigger => return Ok(None),
        }))
    }
}
