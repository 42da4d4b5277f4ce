//! A scheduled job runs once for each tick, on whichever machine: it is skipped while another run
//! is going, and where the tick comes a little late.

use kv_core::Result;
use kv_lock::Lock;
use std::time::Duration;
use tokio::time::sleep;

/// More than the machines' clocks differ by, and less than the time between two ticks.
const SKEW: Duration = Duration::from_secs(1);

/// Tells whether the job ran.
async fn tick(lock: &Lock, job: impl Future) -> Result<bool> {
    let Some(guard) = lock.try_acquire().await? else {
        return Ok(false);
    };
    // The job may take longer than the TTL. If the lock is lost all the same, it is stopped.
    let finished = guard.while_held(job).await.is_ok();
    guard.release().await?;
    Ok(finished)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tick_on_three_machines().await
}

pub(crate) async fn tick_on_three_machines() -> Result<()> {
    let lock = Lock::new(&kv_memory::open(), "nightly-report")?.hold_at_least(SKEW)?;
    let job = || sleep(Duration::from_millis(50));

    let (first, overlapping) = tokio::try_join!(tick(&lock, job()), tick(&lock, job()))?;
    let late = tick(&lock, job()).await?;
    sleep(SKEW).await;
    let next = tick(&lock, job()).await?;

    println!("first ran: {first}; overlapping: {overlapping}; late: {late}; next tick: {next}");
    assert_eq!((first, overlapping, late, next), (true, false, false, true));
    Ok(())
}
