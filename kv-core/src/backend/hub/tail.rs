use super::TailedLog;
use super::router::Router;
use crate::backend::Position;
use crate::{Error, ErrorKind};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::sleep;

/// A tail outlives its last watch by up to this, since lock waits come and go in quick succession.
const LINGER: Duration = Duration::from_secs(2);

/// The pause before a failed request is repeated. The jitter spreads reconnecting clients out.
pub(super) async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(50..150))).await;
}

pub(super) async fn pause_after(error: &Error, shard: usize) {
    tracing::debug!(target: "kv_core", %error, shard, "a watch will try again");
    pause().await;
}

/// Spawns the task that feeds `router` with a shard's events after `origin`.
pub(super) fn start<L: TailedLog>(
    log: Arc<L>,
    router: Arc<Router>,
    shard: usize,
    origin: Position,
    id: u64,
) -> AbortHandle {
    let task = tokio::spawn(async move {
        tokio::select! {
            () = feed(&*log, &router, shard, origin, id) => {}
            () = retire_when_idle(&router, id) => {}
        }
    });
    task.abort_handle()
}

async fn feed<L: TailedLog>(log: &L, router: &Router, shard: usize, mut at: Position, id: u64) {
    loop {
        match log.follow(shard, at).await {
            Ok(page) => {
                let mut routes = router.lock();
                if !routes.is_tail(id) {
                    return;
                }
                for (scope, key) in &page.passed_over {
                    routes.detach_watches_of(scope.encoded(), key);
                }
                for (position, change) in page.changes {
                    let (scope, key) = (change.scope.clone(), change.key.clone());
                    routes.route(position, scope.encoded(), &key, change.kind, || {
                        Some(change)
                    });
                    if log.can_fork() {
                        routes.extend_trail(position);
                    }
                }
                at = page.end;
                routes.skip_to(at);
            }
            Err(error) if error.is_transient() => pause_after(&error, shard).await,
            Err(error) => {
                tracing::debug!(target: "kv_core", %error, shard, "the event feed stopped");
                if error.kind() != ErrorKind::Lagged {
                    pause().await;
                }
                // Each watch now reads the log by itself, and so meets the error if it concerns it.
                let mut routes = router.lock();
                if routes.is_tail(id) {
                    routes.stop_tail();
                }
                return;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
}

async fn retire_when_idle(router: &Router, id: u64) {
    loop {
        sleep(LINGER).await;
        let mut routes = router.lock();
        if routes.is_tail(id) && routes.is_empty() {
            return routes.stop_tail();
        }
    }
}
