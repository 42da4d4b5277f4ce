use crate::convert::{self, mismatch};
use crate::fields::Field;
use crate::json::Json;
use crate::spelling::unknown;
use backon::{BackoffBuilder, ExponentialBuilder};
use kv_core::{Error, Result};
use std::num::NonZeroUsize;
use std::time::Duration;

pub(crate) const RETRY: Field<Retry> = Field::new("retry", Retry::parse);

/// Doubling stops here, unless the first wait is longer.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(crate) struct Retry {
    /// `None` is for ever.
    max_attempts: Option<NonZeroUsize>,
    initial_backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: NonZeroUsize::new(10),
            initial_backoff: Duration::from_secs(1),
        }
    }
}

impl Retry {
    fn parse(value: &Json) -> Result<Self> {
        const NAMES: [&str; 2] = ["max_attempts", "initial_backoff"];
        let Json::Object(members) = value else {
            return Err(mismatch("a map", value));
        };
        let mut retry = Self::default();
        for (name, value) in members.iter() {
            let named = |error: Error| error.context(name);
            match &**name {
                "max_attempts" => retry.max_attempts = attempts(value).map_err(named)?,
                "initial_backoff" => retry.initial_backoff = backoff(value).map_err(named)?,
                _ => return Err(Error::invalid(unknown("field", name, NAMES))),
            }
        }
        Ok(retry)
    }

    /// The wait before each attempt after the first.
    pub(crate) fn delays(self) -> impl Iterator<Item = Duration> + Send {
        let retries = self
            .max_attempts
            .map_or(usize::MAX, |attempts| attempts.get() - 1);
        ExponentialBuilder::new()
            .with_min_delay(self.initial_backoff)
            .with_max_delay(self.initial_backoff.max(LONGEST_BACKOFF))
            .with_max_times(retries)
            .with_jitter()
            .build()
    }
}

fn attempts(value: &Json) -> Result<Option<NonZeroUsize>> {
    let message = "expected a whole number from 1 up, or null for no limit";
    match value {
        Json::Null => Ok(None),
        _ => (convert::count(value).map(Some)).map_err(|_| Error::invalid(message)),
    }
}

fn backoff(value: &Json) -> Result<Duration> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    let backoff = Some(convert::duration(value)?).filter(|wait| allowed.contains(wait));
    backoff.ok_or_else(|| Error::invalid("must lie between 1ms and 24h"))
}
