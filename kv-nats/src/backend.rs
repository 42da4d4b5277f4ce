//! The [`Backend`] that a store calls.

use crate::bucket::Bucket;
use crate::events::Events;
use crate::task::Task;
use crate::{compaction, listing, report, subject};
use futures::stream::BoxStream;
use kv_core::backend::{Backend, Outcome, Reply, Scan, Subscription, Write};
use kv_core::{Cursor, Entry, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope, StoreId};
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

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        Reply::later(async move {
            let (bucket, subject) = (&self.bucket, subject::of_key(scope, key));
            let (subject, write) = (&subject, &write);
            let served = bucket.serve(|until| async move {
                let apply = || bucket.apply(subject, write, until);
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
                Err(error) if after.is_none() && error.kind() == kv_core::ErrorKind::Lagged => {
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
