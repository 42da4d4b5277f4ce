//! A scheduled job skips a tick while its previous run is still going, on whichever machine.

use kv_core::Result;
use kv_lock::Lock;
use std::time::Duration;
use tokio::time::sleep;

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
pub(crate) async fn main() -> Result<()> {
    let lock = Lock::new(&kv_memory::open(), "nightly-report")?;
    let job = || sleep(Duration::from_millis(50));

    let (first, overlapping) = tokio::try_join!(tick(&lock, job()), tick(&lock, job()))?;
    let next = tick(&lock, job()).await?;

    println!("first ran: {first}; overlapping ran: {overlapping}; next ran: {next}");
    assert_eq!((first, overlapping, next), (true, false, true));
    Ok(())
}
