//! A client may make three calls in a window. One that is refused waits as long as it is told to.

use kv_core::{Result, Scope};
use kv_lock::{Admission, RateLimit};
use std::time::Duration;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    send_burst().await
}

pub(crate) async fn send_burst() -> Result<()> {
    let counts = kv_memory::open().scope(Scope::workflow("api")?);
    let rate = RateLimit::new(&counts, 3, Duration::from_millis(500))?;
    let mut waited = Vec::new();
    for call in 1..=7 {
        while let Admission::Refused { retry_after } = rate.admit("client-a").await? {
            println!("call {call} waits {retry_after:?}");
            waited.push(call);
            tokio::time::sleep(retry_after).await;
        }
        println!("call {call} goes ahead");
    }
    assert_eq!(waited, [4, 7]);
    Ok(())
}
