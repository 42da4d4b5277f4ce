//! What the feature `metrics` records. Without it, all of this compiles to nothing.

#[cfg(not(feature = "metrics"))]
pub(crate) use off::{lost, wait};
#[cfg(feature = "metrics")]
pub(crate) use on::{lost, wait};

#[cfg(not(feature = "metrics"))]
mod off {
    pub(crate) use std::convert::identity as wait;

    pub(crate) fn lost(_: crate::Loss) {}
}

#[cfg(feature = "metrics")]
mod on {
    use crate::{Guard, Loss};
    use kv_core::Result;
    use tokio::time::Instant;

    /// Records when it is dropped, so that a wait that is cancelled counts too.
    struct Wait {
        started: Instant,
        outcome: &'static str,
    }

    impl Drop for Wait {
        fn drop(&mut self) {
            metrics::histogram!("kv_lock_wait_seconds", "outcome" => self.outcome)
                .record(self.started.elapsed());
        }
    }

    pub(crate) async fn wait(
        acquire: impl Future<Output = Result<Option<Guard>>>,
    ) -> Result<Option<Guard>> {
        let (started, outcome) = (Instant::now(), "gave_up");
        let mut wait = Wait { started, outcome };
        let acquired = acquire.await;
        wait.outcome = match &acquired {
            Ok(Some(_)) => "granted",
            Ok(None) => wait.outcome,
            Err(_) => "failed",
        };
        acquired
    }

    pub(crate) fn lost(loss: Loss) {
        let cause = match loss {
            Loss::Lapsed => "lapsed",
            Loss::Removed => "removed",
            Loss::Taken => "taken",
            Loss::GivenUp => return,
        };
        metrics::counter!("kv_lock_losses_total", "cause" => cause).increment(1);
    }
}
