//! The [`Backend`] that a store calls.

use crate::bucket::Bucket;
use crate::events::Events;
use crate::task::Task;
use crate::{compaction, listing, report, subject};
use futures::stream::BoxStream;
use kv_core::backend::{Backend, Committed, Disruption, Reply, Scan, Subscription, Transaction};
use kv_core::{
    Cursor, Entry, Error, ErrorKind, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope,
    StoreId,
};
use std::fmt;
use std::sync::Arc;

pub(crate) struct Nats {
    bucket: Arc<Bucket>,
    events: Events,
    _compactor: Task,
}

impl Nats {
    pub(crate) fn start(bucket: Bucket) -> Self {
        let bucket = Arc::new(bucket);
        Self {
            events: Events::start(bucket.clone()),
            _compactor: Task::spawn(compaction::run_in_background(bucket.clone())),
            bucket,
        }
    }
}

impl Backend for Nats {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(async move {
            let (bucket, subject) = (&self.bucket, subject::of_key(scope, key));
            bucket.serve(|until| bucket.get(&subject, until)).await
        })
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            let [step] = transaction.steps() else {
                let message = "on NATS, a transaction takes one key: several need atomic batches, \
                               which this release does not use; nothing was written";
                return Err(Error::new(ErrorKind::Unsupported, message));
            };
            let (bucket, subject) = (&self.bucket, &subject::of_key(scope, &step.key));
            let served = bucket.serve(|until| async move {
                let apply = || bucket.commit(subject, step, until);
                match apply().await {
                    Err(fault) if fault.is_full() && bucket.facts().label.is_some() => {
                        Box::pin(compaction::retry_with_room(bucket, apply, fault, until)).await
                    }
                    outcome => outcome,
                }
            });
            served.await
        })
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        listing::scan(self.bucket.clone(), scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(async move {
            let watch = || self.events.watch(filter.clone(), after.clone());
            match watch().await {
                // Only a missing bucket makes a watch lag that starts from now.
                Err(error) if after.is_none() && error.kind() == ErrorKind::Lagged => {
                    self.bucket
                        .serve(|until| self.bucket.refresh(until))
                        .await?;
                    watch().await
                }
                watching => watching,
            }
        })
    }

    fn id(&self) -> StoreId {
        self.bucket.facts().id
    }

    fn disruptions(&self, _scope: &Scope) -> Vec<Disruption> {
        self.bucket.wipe().into_iter().collect()
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(
            self.bucket
                .serve(|until| report::describe(&self.bucket, until)),
        )
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(compaction::maintain(&self.bucket, maintenance))
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(async {
            self.bucket.check_writable()?;
            Ok(self.bucket.stream.delete(self.bucket.deadline()).await?)
        })
    }
}

impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stream = &self.bucket.stream;
        f.debug_struct("Nats")
            .field("servers", &stream.link.name)
            .field("stream", &stream.name)
            .finish_non_exhaustive()
    }
}
