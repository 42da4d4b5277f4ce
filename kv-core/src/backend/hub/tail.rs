use super::log::Readers;
use super::router::Router;
use super::{TailedLog, Wanted};
use crate::ErrorKind;
use crate::backend::{Backoff, Position};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::sleep;

/// A tail outlives its last watch by up to this, since lock waits come and go in quick succession.
const LINGER: Duration = Duration::from_secs(2);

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
            biased;
            () = retire_when_idle(&router, id) => {}
            () = feed(&*log, &router, shard, origin, id) => {}
        }
    });
    task.abort_handle()
}

async fn feed(log: &impl TailedLog, router: &Arc<Router>, shard: usize, mut at: Position, id: u64) {
    let wanted = Wanted(Readers::Feed(router.clone()));
    let mut backoff = Backoff::for_outage();
    loop {
        let following = async {
            let page = log.follow(shard, at, &wanted).await?;
            page.complete(log, shard, &wanted).await
        };
        match following.await {
            Ok(page) => {
                let mut routes = router.lock();
                if !routes.is_tail(id) {
                    return;
                }
                at = page.end();
                routes.route(page);
                backoff.reset();
            }
            Err(error) if error.is_transient() => {
                tracing::debug!(target: "kv_core", %error, shard, "the event feed will try again");
                backoff.pause().await;
            }
            Err(error) => {
                tracing::debug!(target: "kv_core", %error, shard, "the event feed stopped");
                if error.kind() != ErrorKind::Lagged {
                    backoff.pause().await;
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
