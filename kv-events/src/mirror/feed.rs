//! A mirror's task.

use super::{State, View};
use crate::snapshot;
use futures::TryStreamExt;
use kv_core::backend::Backoff;
use kv_core::{
    ConnectionState, Cursor, Error, ErrorKind, Event, Filter, Result, Store, Update, Updates,
};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How often a mirror makes sure that it is up to date. A watch is silent about an outage.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A watch may take this long to report that it has passed other keys' events.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Feed {
    store: Store,
    filter: Filter,
    state: watch::Sender<State>,
}

impl Feed {
    pub(super) async fn start(store: Store, filter: Filter) -> Result<watch::Receiver<State>> {
        let (view, updates) = load(&store, &filter).await?;
        let staleness = None;
        let (state, mirror) = watch::channel(State { view, staleness });
        let feed = Self {
            store,
            filter,
            state,
        };
        tokio::spawn(async move {
            tokio::select! {
                () = feed.state.closed() => {}
                never = feed.run(updates) => match never {},
            }
        });
        Ok(mirror)
    }

    async fn run(&self, mut updates: Updates) -> Infallible {
        loop {
            let (reached, progress) = watch::channel(updates.cursor().clone());
            let Err(mut failure) = tokio::select! {
                ended = self.apply(updates, reached) => ended,
                ended = self.probe(progress) => ended,
            };
            let mut backoff = Backoff::for_outage();
            updates = loop {
                self.report(Some(failure));
                backoff.pause().await;
                match load(&self.store, &self.filter).await {
                    Ok((view, updates)) => {
                        self.state.send_modify(|state| state.view = view);
                        self.report(None);
                        break updates;
                    }
                    Err(error) => failure = error,
                }
            };
        }
    }

    /// Applies whole commits, and tells `reached` how far the view has come.
    async fn apply(
        &self,
        mut updates: Updates,
        reached: watch::Sender<Cursor>,
    ) -> Result<Infallible> {
        let mut commit = Vec::new();
        while let Some(update) = updates.try_next().await? {
            if let Update::Event(event) = update {
                commit.push(event);
            }
            if commit.last().is_some_and(Event::ends_commit) {
                (self.state)
                    .send_modify(|state| commit.drain(..).for_each(|it| state.view.apply(&it)));
            }
            if commit.is_empty() {
                reached.send_replace(updates.cursor().clone());
            }
        }
        Err(Error::lagged("the watch has ended"))
    }

    /// Keeps the staleness true to what can be found out. It gives up on a watch that stays behind
    /// while the store answers.
    async fn probe(&self, mut progress: watch::Receiver<Cursor>) -> Result<Infallible> {
        let (mut connection, mut backoff) = (self.store.connection(), Backoff::for_outage());
        let patience = (self.store.options().get_timeout()).saturating_add(PROGRESS_DELAY);
        let mut pause = PROBE_INTERVAL;
        loop {
            let probe = async {
                sleep(pause).await;
                let present = present(&self.store, &self.filter).await?;
                let reaching = progress.wait_for(|at| at.has_reached(&present));
                Ok(matches!(timeout(patience, reaching).await, Ok(Ok(_))))
            };
            let disconnect = async {
                while connection.changed().await != ConnectionState::Disconnected {}
                Error::new(ErrorKind::Unavailable, "the store is disconnected")
            };
            let has_caught_up = tokio::select! {
                has_caught_up = probe => has_caught_up,
                error = disconnect => Err(error),
            };
            pause = match has_caught_up {
                Ok(true) => {
                    backoff.reset();
                    PROBE_INTERVAL
                }
                Ok(false) => {
                    let message = format!("the store's events did not arrive within {patience:?}");
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
                Err(_) => backoff.next_pause(),
            };
            self.report(has_caught_up.err());
        }
    }

    fn report(&self, staleness: Option<Error>) {
        self.state.send_if_modified(|state| {
            let is_news = state.staleness.is_some() != staleness.is_some();
            if is_news && let Some(error) = &staleness {
                tracing::warn!(target: "kv_events", %error, "a mirror is stale");
            }
            state.staleness = staleness;
            is_news
        });
    }
}

async fn present(store: &Store, filter: &Filter) -> Result<Cursor> {
    Ok(store.watch(filter.clone()).await?.cursor().clone())
}

/// A listing is no snapshot. With the events that came while it was read, it is one.
async fn load(store: &Store, filter: &Filter) -> Result<(View, Updates)> {
    let mut cursor = present(store, filter).await?;
    let entries = snapshot::of(store, filter).map_ok(|item| {
        let (_, key, entry) = item.into_parts();
        (key, entry)
    });
    let mut view = View(Arc::new(entries.try_collect().await?));
    let mut meanwhile = store.replay(filter.clone(), Some(&cursor));
    while let Some(event) = meanwhile.try_next().await? {
        view.apply(&event);
        cursor = event.cursor().clone();
    }
    let watch = store.watch_from(filter.clone(), &cursor).await?;
    Ok((view, watch.with_progress()))
}

impl View {
    fn apply(&mut self, event: &Event) {
        let entries = Arc::make_mut(&mut self.0);
        match event.entry() {
            Some(entry) => entries.insert(event.key().to_owned(), entry),
            None => entries.remove(event.key()),
        };
    }
}
