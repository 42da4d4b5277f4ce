use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use std::time::Duration;

/// Pauses between tries. They double up to a bound, with jitter that spreads clients out.
#[derive(Debug)]
pub struct Backoff {
    settings: ExponentialBuilder,
    pauses: ExponentialBackoff,
}

impl Backoff {
    /// The first pause is `first` to twice that, and none is above `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        // Jitter adds up to as much again.
        let settings = ExponentialBuilder::new()
            .with_min_delay(first.min(longest / 2))
            .with_max_delay(longest / 2)
            .with_jitter()
            .without_max_times();
        let pauses = settings.build();
        Self { settings, pauses }
    }

    /// For waiting out an outage: from 50 ms to a second.
    pub fn for_outage() -> Self {
        Self::new(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// The length of the next pause.
    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or_default()
    }

    /// Sleeps for the next pause.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// Starts again from the shortest pause, after a success.
    pub fn reset(&mut self) {
        self.pauses = self.settings.build();
    }
}
