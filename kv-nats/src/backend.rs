//! The [`Backend`] that a store calls.

use crate::events::Events;
use crate::jetstream::{Attempt, outcome_unknown};
use crate::shard::Shard;
use crate::streams::{Part, Streams};
use crate::task::Task;
use crate::{compaction, conversion, listing, report, subject};
use futures::stream::BoxStream;
use kv_core::backend::{Backend, Committed, Disruption, Reply, Scan, Subscription, Transaction};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Revision, Scope,
    StoreId, Timestamp,
};
use std::fmt;
use std::sync::Arc;
use tokio::time::Instant;

pub(crate) struct Nats {
    streams: Arc<Streams>,
    events: Events,
    _housekeepers: [Task; 2],
}

impl Nats {
    pub(crate) fn start(streams: Streams) -> Self {
        let streams = Arc::new(streams);
        let keep_house = |part| Task::spawn(compaction::run_in_background(streams.clone(), part));
        Self {
            events: Events::start(streams.clone()),
            _housekeepers: Part::ALL.map(keep_house),
            streams,
        }
    }

    /// Carries out a transaction in its scope's stream, unless it finds no room.
    async fn try_commit(
        &self,
        scope: &Scope,
        transaction: &Transaction<'_>,
        until: Instant,
    ) -> Attempt<Committed> {
        let (streams, part) = (&*self.streams, Part::of(scope.kind()));
        let shard = match transaction.writes() {
            true => Some(streams.accepting(part, until).await?),
            false => streams.holding(part, until).await?,
        };
        let Some(shard) = shard else {
            let nothing = vec![None; transaction.steps().len()];
            let plan = transaction.plan(&nothing, Timestamp::from_micros(0), || Revision::new(0));
            return Ok(plan?.answer);
        };
        let request = async {
            if part == Part::Scopes {
                streams.note_restart(until).await?;
                for step in transaction.steps().iter().filter(|_| transaction.writes()) {
                    conversion::fence_lock(streams, scope, &step.key, until).await?;
                }
            }
            commit_in(shard, scope, transaction, until).await
        };
        let committed = shard.serve(until, request).await?;
        // No lock may rest on the answer until it is known whether the server restarted meanwhile.
        if part == Part::Scopes
            && let Err(fault) = streams.note_restart(until).await
        {
            return Err(match transaction.writes() {
                true => outcome_unknown(Error::from(fault)).into(),
                false => fault,
            });
        }
        Ok(committed)
    }
}

async fn commit_in(
    shard: &Shard,
    scope: &Scope,
    transaction: &Transaction<'_>,
    until: Instant,
) -> Attempt<Committed> {
    let [step] = transaction.steps() else {
        let message = "on NATS, a transaction takes one key: several need atomic batches, which \
                       this release does not use; nothing was written";
        return Err(Error::new(ErrorKind::Unsupported, message).into());
    };
    let subject = subject::of_key(scope, &step.key);
    shard.commit(&subject, step, until).await
}

impl Backend for Nats {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(async move {
            let (streams, subject) = (&self.streams, subject::of_key(scope, key));
            let until = streams.cluster.deadline();
            let Some(shard) = streams.holding(Part::of(scope.kind()), until).await? else {
                return Ok(None);
            };
            let entry = shard.serve(until, shard.get(&subject, until)).await?;
            streams.confirm(shard, until).await?;
            Ok(entry)
        })
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            let (streams, until) = (&self.streams, self.streams.cluster.deadline());
            let commit = || self.try_commit(scope, &transaction, until);
            Ok(match commit().await {
                Err(fault) if fault.is_full() => {
                    Box::pin(compaction::retry_with_room(streams, commit, fault, until)).await
                }
                outcome => outcome,
            }?)
        })
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, kv_core::Result<Item>> {
        listing::scan(self.streams.clone(), scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(self.events.watch(filter, after))
    }

    fn oldest(&self) -> Reply<'_, Cursor> {
        Reply::later(self.events.oldest())
    }

    fn id(&self) -> StoreId {
        self.streams.cluster.facts().id
    }

    fn disruptions(&self, scope: &Scope) -> Vec<Disruption> {
        self.streams.disruptions(Part::of(scope.kind()))
    }

    fn info(&self) -> Reply<'_, Info> {
        let until = self.streams.cluster.deadline();
        Reply::later(async move { Ok(report::describe(&self.streams, until).await?) })
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(compaction::maintain(&self.streams, maintenance))
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(async { Ok(self.streams.destroy().await?) })
    }
}

impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stream = &self.streams.cluster.stream;
        f.debug_struct("Nats")
            .field("servers", &stream.link.name)
            .field("stream", &stream.name)
            .finish_non_exhaustive()
    }
}
