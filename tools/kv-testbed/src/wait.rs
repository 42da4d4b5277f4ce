use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Long enough for an election on a heavily loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `attempt` until it succeeds. After a minute, returns its last error.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(pause),
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
