//! A store that loses writes without an event, and may or may not say so.

use crate::steps::records;
use futures::future::ready;
use futures::{StreamExt, TryFutureExt};
use kv_core::backend::{Disruption, Inner, Layer, Reply, Subscription};
use kv_core::{Cursor, Filter, Item, Revision, Scope, Store, Update};
use kv_lock::Cause;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::task::coop::unconstrained;

#[derive(Debug, Clone)]
pub(crate) struct Mishaps {
    truth: Store,
    reported: Arc<Mutex<Vec<Disruption>>>,
    /// The writes that stand in for a loss.
    hidden: Arc<Mutex<Vec<Revision>>>,
}

impl Mishaps {
    pub(crate) fn open() -> (Self, Store) {
        let mishaps = Self {
            truth: kv_memory::open(),
            reported: Arc::default(),
            hidden: Arc::default(),
        };
        (mishaps.clone(), mishaps.clone().over(&mishaps.truth))
    }

    pub(crate) fn report(&self, cause: Cause) {
        let disruption = Disruption::new(cause, Duration::ZERO);
        self.reported.lock().unwrap().push(disruption);
    }

    /// Loses everything, and says so.
    pub(crate) async fn wipe(&self) {
        self.go_back_to(&[]).await;
        self.report(Cause::Wipe);
    }

    /// Replaces what locks have stored by `snapshot`, with no other task running meanwhile.
    pub(crate) async fn go_back_to(&self, snapshot: &[Item]) {
        let replace = async {
            for item in records(&self.truth).await {
                let scoped = self.truth.scope(item.scope().clone());
                let delete = scoped
                    .delete(item.key())
                    .if_revision(item.entry().revision());
                let deleted = delete.await.unwrap().applied();
                self.hidden.lock().unwrap().extend(deleted);
            }
            for item in snapshot {
                let scoped = self.truth.scope(item.scope().clone());
                let put = scoped.put(item.key(), with_its_token(item));
                put.expires_at(item.entry().expires_at().unwrap())
                    .await
                    .unwrap();
            }
        };
        unconstrained(replace).await;
    }
}

/// A record that was never renewed has its revision for a token, and that cannot be restored.
fn with_its_token(item: &Item) -> String {
    let text = str::from_utf8(item.value()).unwrap();
    let token = format!(r#","token":{},"limit""#, item.entry().revision());
    match text.contains("token") {
        true => text.to_owned(),
        false => text.replacen(r#","limit""#, &token, 1),
    }
}

impl Layer for Mishaps {
    fn disruptions(&self, _: &Inner, _: &Scope) -> Vec<Disruption> {
        self.reported.lock().unwrap().clone()
    }

    fn watch<'a>(
        &'a self,
        inner: &'a Inner,
        filter: Filter,
        after: Option<Cursor>,
    ) -> Reply<'a, Subscription> {
        let hidden = self.hidden.clone();
        Reply::later(inner.watch(filter, after).into_future().map_ok(|it| {
            let (start, updates) = it.into_parts();
            let updates = updates.filter(move |update| {
                let is_hidden = |revision| hidden.lock().unwrap().contains(&revision);
                ready(!matches!(update, Ok(Update::Event(event)) if is_hidden(event.revision())))
            });
            Subscription::new(start, updates)
        }))
    }
}
