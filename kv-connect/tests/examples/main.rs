//! Runs the examples, which check their own results.

#![cfg(feature = "memory")]
#![allow(dead_code, reason = "an example's `main` only reads its argument")]

#[path = "../../examples/bank_transfer.rs"]
mod bank_transfer;
#[path = "../../examples/job_claim.rs"]
mod job_claim;
#[cfg(all(feature = "sqlite", feature = "redis", feature = "nats"))]
mod kills;
#[path = "../../examples/worker.rs"]
mod worker;

#[tokio::test]
async fn an_account_is_not_overdrawn() {
    bank_transfer::run("memory:").await.unwrap();
}

#[tokio::test]
async fn a_job_is_claimed_once() {
    job_claim::run("memory:").await.unwrap();
}
