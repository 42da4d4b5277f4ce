//! Lets workers claim jobs, so that each job is always either pending or running, with one worker.
//!
//! `cargo run -p kv-connect --example job_claim -- [URL]`

use kv_core::{Result, Revision, ScopedStore};

/// A job that a worker has taken.
pub(crate) struct Claim {
    pub(crate) job: String,
    /// Of the job's `running.` key.
    pub(crate) revision: Revision,
}

/// Moves the first pending job to `running.`, and counts it.
pub(crate) async fn claim(jobs: &ScopedStore, worker: &str) -> Result<Option<Claim>> {
    while let Some(pending) = jobs.keys("pending.").limit(1).to_vec().await?.pop() {
        let job = pending.key().replacen("pending.", "", 1);
        let running = format!("running.{job}");
        let claiming = (jobs.transaction())
            .check(pending.key(), pending.revision())
            .delete(pending.key())
            .put(&running, worker)
            .increment("busy");
        // If it is rejected, another worker was quicker.
        if let Some(revision) = claiming
            .await?
            .applied()
            .and_then(|it| it.revision(&running))
        {
            return Ok(Some(Claim { job, revision }));
        }
    }
    Ok(None)
}

/// Makes a job pending again, as its worker does when it fails, or anyone when the worker has died.
/// It is false if that claim has ended already.
pub(crate) async fn give_back(jobs: &ScopedStore, claim: &Claim) -> Result<bool> {
    let running = format!("running.{}", claim.job);
    let returning = (jobs.transaction())
        .check(&running, claim.revision)
        .delete(&running)
        .put(format!("pending.{}", claim.job), "")
        .increment_by("busy", -1);
    Ok(returning.await?.is_applied())
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let url = std::env::args().nth(1);
    run(url.as_deref().unwrap_or("memory:")).await
}

pub(crate) async fn run(url: &str) -> Result<()> {
    let jobs = (kv_connect::open(url).await?).scope("workflow:jobs".parse()?);
    jobs.put("pending.17", "").await?;
    let claims = tokio::try_join!(claim(&jobs, "first"), claim(&jobs, "second"))?;
    let claims: Vec<_> = claims.0.into_iter().chain(claims.1).collect();
    assert_eq!(claims.len(), 1);
    println!("one worker has job {}", claims[0].job);
    assert!(give_back(&jobs, &claims[0]).await?);
    Ok(())
}
