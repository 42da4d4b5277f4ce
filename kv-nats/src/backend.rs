//! The [`Backend`] that a store calls.

use crate::clock::Asked;
use crate::commit::Commit;
use crate::events::Events;
use crate::fresh::{read_with_room, retry_with_room};
use crate::jetstream::{Attempt, outcome_unknown};
use crate::streams::{Part, Streams};
use crate::task::Task;
use crate::{compaction, listing, locks, report, subject};
use futures::stream::BoxStream;
use kv_core::backend::{
    Backend, Committed, ConnectionMonitor, Disruption, Reply, Scan, Subscription, Transaction,
};
use kv_core::{
    Cursor, Entry, Error, Filter, Info, Item, Maintenance, Reclaimed, Revision, Scope, StoreId,
    Timestamp,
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
    async fn try_commit<'a>(
        &'a self,
        scope: &Scope,
        commit: &Commit<'a>,
        until: Instant,
    ) -> Attempt<Committed> {
        let (streams, part) = (&*self.streams, Part::of(scope.kind()));
        let transaction = commit.transaction;
        let shard = match transaction.writes() {
            true => Some(streams.accepting(part, until).await?),
            false => streams.holding(part, until).await?,
        };
        let Some(shard) = shard else {
            if transaction.steps().len() > 1 {
                streams.cluster.require_sound_batches()?;
            }
            let nothing = vec![None; transaction.steps().len()];
            let plan = transaction.plan(&nothing, Timestamp::from_micros(0), || Revision::new(0));
            return Ok(plan?.answer);
        };
        let request = async {
            if transaction.writes() {
                shard.check_durable()?;
                compaction::check_bounded(shard).await?;
            }
            if part == Part::Scopes {
                locks::before_commit(streams, shard, scope, transaction, until).await?;
            }
            commit.run(shard, until).await
        };
        let committed = shard.serve(until, request).await?;
        if part == Part::Scopes
            && let Err(fault) = locks::after_commit(streams, shard, scope, commit, until).await
        {
            return Err(match commit.write().is_some() {
                true => outcome_unknown(Error::from(fault)).into(),
                false => fault,
            });
        }
        Ok(committed)
    }
}

impl Backend for Nats {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(async move {
            let (streams, subject) = (&self.streams, subject::of_key(scope, key));
            let until = streams.cluster.deadline();
            let Some(shard) = streams.holding(Part::of(scope.kind()), until).await? else {
                return Ok(None);
            };
            let get = || shard.serve(until, shard.get(&subject, until));
            let entry = read_with_room(streams, until, get).await?;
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
            let keys = transaction.steps().iter();
            let subjects = Vec::from_iter(keys.map(|step| subject::of_key(scope, &step.key)));
            let subjects = Vec::from_iter(subjects.iter().map(String::as_str));
            let began = Asked::now(streams.cluster.generation());
            let commit = Commit::new(&transaction, &subjects, began);
            let attempt = || self.try_commit(scope, &commit, until);
            match attempt().await {
                Err(fault) if fault.is_full() => {
                    let retried = retry_with_room(streams, attempt, fault, until);
                    match Box::pin(retried).await {
                        Err(fault) => Err(Box::pin(commit.give_up(fault.into(), until)).await),
                        Ok(committed) => Ok(committed),
                    }
                }
                outcome => Ok(outcome?),
            }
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

    fn ping(&self) -> Reply<'_, ()> {
        let cluster = &self.streams.cluster;
        Reply::later(async { Ok(cluster.stream.ping(cluster.deadline()).await?) })
    }

    fn connection(&self) -> Option<&ConnectionMonitor> {
        Some(&self.streams.cluster.stream.link.monitor)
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
