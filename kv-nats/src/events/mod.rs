//! Watches. The bucket's stream is its own event log, and an event is the difference between a
//! message and the one before it on the same subject.

mod deadlines;
mod interests;
mod log;
mod previous;
mod reader;
mod survey;

use crate::bucket::Bucket;
use crate::task::Task;
use futures::StreamExt;
use kv_core::backend::{Hub, Subscription};
use kv_core::{Cursor, Filter, Result};
use log::EventLog;
use std::sync::Arc;

pub(crate) struct Events {
    log: Arc<EventLog>,
    hub: Hub<EventLog>,
    _sweeper: Task,
}

impl Events {
    pub(crate) fn start(bucket: Arc<Bucket>) -> Self {
        let log = Arc::new(EventLog::new(bucket));
        Self {
            hub: Hub::tailing(log.clone()),
            _sweeper: Task::spawn(deadlines::sweep(log.clone())),
            log,
        }
    }

    pub(crate) async fn watch(
        &self,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Result<Subscription> {
        let bucket = &self.log.bucket;
        for position in after.iter().flat_map(Cursor::positions) {
            self.log.note_reached(*position);
        }
        // In this order: the log skips what nobody has registered for, and the survey must cover
        // whatever came before the subscription.
        let registration = self.log.interests.register(filter.clone());
        let (start, updates) = self.hub.subscribe(filter, after).await?.into_parts();
        let interest = registration.interest.clone();
        let mut survey = Task::spawn(survey::run(self.log.clone(), interest));
        if !bucket.facts().is_deep() {
            // Until it is done, a new key cannot be told from one whose old value was overwritten.
            let _ = tokio::time::timeout(bucket.timeout / 2, survey.finished()).await;
        }
        let updates = updates.inspect(move |_| {
            let _alive = (&registration, &survey);
        });
        Ok(Subscription::new(start, updates))
    }
}
