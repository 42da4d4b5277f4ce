//! Whether a handle can reach its server.

use crate::{Store, meter};
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::watch;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Whether a handle can reach its server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConnectionState {
    /// It can, or it needs none.
    Connected,
    /// It cannot, and keeps trying. Watches bring nothing meanwhile, and catch up afterwards.
    Disconnected,
}

/// Follows a handle's [`ConnectionState`]. See [`Store::connection`].
#[derive(Debug, Clone)]
pub struct Connection {
    store: Store,
    links_down: Option<watch::Receiver<usize>>,
    reported: ConnectionState,
}

impl Connection {
    pub(crate) fn new(store: Store) -> Self {
        let monitor = store.backend().connection();
        let links_down = monitor.map(|it| it.links_down.subscribe());
        let reported = state(links_down.as_ref().map_or(0, |it| *it.borrow()));
        Self {
            store,
            links_down,
            reported,
        }
    }

    /// The state as the latest request, watch or probe found it. It costs no I/O.
    pub fn state(&self) -> ConnectionState {
        state(self.links_down.as_ref().map_or(0, |it| *it.borrow()))
    }

    /// Waits until the state differs from the one that this last gave, or had at first.
    ///
    /// Meanwhile it pings the store once a second, so an idle handle's outage is noticed too.
    /// Cancelling the wait loses nothing.
    pub async fn changed(&mut self) -> ConnectionState {
        let (store, reported) = (&self.store, self.reported);
        let Some(links_down) = &mut self.links_down else {
            return std::future::pending().await;
        };
        let probe = async {
            loop {
                tokio::time::sleep(PROBE_INTERVAL).await;
                let _ = store.ping().await;
            }
        };
        self.reported = tokio::select! {
            Ok(down) = links_down.wait_for(|down| state(*down) != reported) => state(*down),
            never = probe => never,
        };
        self.reported
    }
}

fn state(links_down: usize) -> ConnectionState {
    match links_down {
        0 => ConnectionState::Connected,
        _ => ConnectionState::Disconnected,
    }
}

/// A backend's side of a [`Connection`]. It logs and counts each outage once, however often it is
/// told. It starts out connected.
#[derive(Debug, Default)]
pub struct ConnectionMonitor {
    is_down: AtomicBool,
    links_down: watch::Sender<usize>,
}

impl ConnectionMonitor {
    /// A monitor for another server of the same store, which is disconnected while any one is.
    #[must_use]
    pub fn sibling(&self) -> Self {
        Self {
            is_down: AtomicBool::new(false),
            links_down: self.links_down.clone(),
        }
    }

    /// The server has answered. This is cheap enough for every reply.
    pub fn connected(&self) {
        if self.is_down.load(Relaxed) && self.mark(false) == Some(0) {
            tracing::info!(target: "kv_core", "the store is connected again");
            meter::count("kv_reconnects_total");
        }
    }

    /// The server cannot be reached. `cause` must hold no secret.
    pub fn disconnected(&self, cause: impl Display) {
        if self.mark(true) == Some(1) {
            tracing::warn!(target: "kv_core", %cause, "the store is disconnected");
            meter::count("kv_disconnects_total");
        }
    }

    /// If this is news, gives the number of links that are now down.
    fn mark(&self, is_down: bool) -> Option<usize> {
        let mut now_down = None;
        self.links_down.send_if_modified(|down| {
            if self.is_down.swap(is_down, Relaxed) != is_down {
                *down = if is_down { *down + 1 } else { *down - 1 };
                now_down = Some(*down);
            }
            now_down.is_some()
        });
        now_down
    }
}
