use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

/// How to run a [`Rule`](crate::Rule). [`run`](crate::run) takes these from the environment.
#[derive(Debug, Clone)]
#[must_use]
pub struct Settings {
    pub(crate) seed: u64,
    pub(crate) cases: u32,
    pub(crate) patience: Duration,
}

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            seed: 1,
            cases: 12,
            patience: Duration::from_secs(30),
        }
    }

    /// The seed of the model's random sequences. The default is 1.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many sequences the model runs, at least one. The default is 12.
    pub fn cases(mut self, cases: u32) -> Self {
        self.cases = cases.max(1);
        self
    }

    /// How long to wait for a reply or an event before calling it lost, up to a day. The default
    /// is 30 s. A whole test may take twenty times as long.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience.min(Duration::from_secs(86_400));
        self
    }

    pub(crate) fn from_environment() -> Result<Self, String> {
        let defaults = Self::new();
        let seed = variable("KV_CONFORMANCE_SEED")?.unwrap_or(defaults.seed);
        let cases = variable("KV_CONFORMANCE_CASES")?.map_or(defaults.cases, NonZeroU32::get);
        Ok(defaults.seed(seed).cases(cases))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

/// Reads an environment variable. A blank one counts as unset.
pub(crate) fn variable<T: FromStr<Err: std::fmt::Display>>(
    name: &str,
) -> Result<Option<T>, String> {
    let text = std::env::var_os(name).unwrap_or_default();
    let text = text.to_string_lossy();
    let given = Some(text.trim()).filter(|text| !text.is_empty());
    let parsed = given.map(str::parse).transpose();
    parsed.map_err(|cause| format!("{name} cannot be {text:?}: {cause}"))
}
