//! Watches. Each stream is its own event log, and an event is the difference between a message and
//! the one before it on the same subject.

mod arrivals;
mod batches;
mod deadlines;
mod expired;
mod gaps;
mod interests;
mod log;
mod position;
mod previous;
mod reader;
mod stream_log;
mod survey;

use crate::jetstream::Fault;
use crate::streams::{Part, Streams};
use crate::task::Task;
use futures::StreamExt;
use kv_core::backend::{Hub, Position, Subscription};
use kv_core::{Cursor, ErrorKind, Filter, Result};
use log::EventLog;
use std::sync::Arc;

pub(crate) use position::last_read;

pub(crate) struct Events {
    log: Arc<EventLog>,
    hub: Hub<EventLog>,
}

impl Events {
    pub(crate) fn start(streams: Arc<Streams>) -> Self {
        let log = Arc::new(EventLog::new(streams));
        let hub = Hub::tailing(log.clone());
        Self { log, hub }
    }

    pub(crate) async fn oldest(&self) -> Result<Cursor> {
        self.hub.oldest().await
    }

    pub(crate) async fn watch(
        &self,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Result<Subscription> {
        let cluster = &self.log.streams.cluster;
        let (after, is_resumed) = match after {
            Some(cursor) => (Some(self.in_format_2(cursor, &filter).await?), true),
            None => (None, false),
        };
        let positions = after.iter().flat_map(Cursor::positions);
        for (part, position) in Part::ALL.into_iter().zip(positions) {
            self.log.reached(part).note(*position);
        }
        // In this order: the log skips what nobody has registered for, and the survey must cover
        // whatever came before the subscription.
        let registration = self.log.interests.register(filter.clone());
        let (start, updates) = match self.hub.subscribe(filter, after).await {
            // Only a bucket that is gone makes a watch lag that starts from now.
            Err(error) if error.kind() == ErrorKind::Lagged && !is_resumed => {
                return Err(Fault::NoBucket.into());
            }
            subscription => subscription?.into_parts(),
        };
        let interest = &registration.interest;
        let parts = Part::ALL.into_iter().filter(|part| interest.covers(*part));
        let survey = |part| Task::spawn(survey::run(self.log.clone(), part, interest.clone()));
        let surveys: Vec<_> = parts.map(survey).collect();
        if interest.covers(Part::Cluster) && !cluster.facts().is_deep() {
            // Until it is done, a new key cannot be told from one whose old value was overwritten.
            let done = interest.survey(Part::Cluster).until_taken();
            let _ = tokio::time::timeout(cluster.settings.timeout / 2, done).await;
        }
        let updates = updates.inspect(move |_| {
            let _alive = (&registration, &surveys);
        });
        Ok(Subscription::new(start, updates))
    }

    /// A cursor of format 1 has one position, in the stock bucket, for all scopes.
    async fn in_format_2(&self, cursor: Cursor, filter: &Filter) -> Result<Cursor> {
        let (streams, &[position]) = (&self.log.streams, cursor.positions()) else {
            return Ok(cursor);
        };
        if survey::patterns(filter, Part::Scopes).is_empty() {
            return Ok(Cursor::new([position, Position::UNKNOWN]));
        }
        let holder = streams.holding(Part::Scopes, streams.cluster.deadline());
        let birth = holder.await?.map(|shard| shard.facts().birth());
        let scopes = match birth.is_some_and(|birth| birth.is_none_or(|it| it.inherits)) {
            true => position,
            false => position::unborn(position.epoch()),
        };
        Ok(Cursor::new([position, scopes]))
    }
}
