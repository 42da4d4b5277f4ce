use kv_core::{Error, Result};
use std::fmt;

const FORMS: &str = "memory:, sqlite:PATH, redis://, rediss://, redis+unix://, redis+cluster://, \
                     redis+sentinel://, nats://, tls://, ws://, wss://, http:// or https://";

/// The backend that a URL names. It displays as the name of its cargo feature.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// This process's memory.
    Memory,
    /// A SQLite file.
    Sqlite,
    /// Redis or Valkey, in any deployment.
    Redis,
    /// NATS JetStream.
    Nats,
    /// `kv serve`.
    Http,
}

impl BackendKind {
    /// Reads a URL's scheme, in any letter case. It does not matter whether the feature is on.
    pub fn of(url: &str) -> Result<Self> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let lower_case = scheme.to_ascii_lowercase();
        // The backend knows its deployments, as in `redis+cluster`, and refuses any other.
        let family = lower_case.split('+').next().unwrap_or_default();
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '-';
        match (family, lower_case.as_str()) {
            (_, "memory") => Ok(Self::Memory),
            (_, "sqlite") => Ok(Self::Sqlite),
            ("redis" | "rediss", _) => Ok(Self::Redis),
            (_, "nats" | "tls" | "ws" | "wss") => Ok(Self::Nats),
            (_, "http" | "https") => Ok(Self::Http),
            // Without the slashes, what comes before a colon may be a user or a token.
            _ if rest.starts_with("//") && scheme.len() <= 32 && scheme.chars().all(in_scheme) => {
                let message = format!(
                    "no backend has the scheme {}: use {FORMS}",
                    kv_core::quote(scheme)
                );
                Err(Error::invalid(message))
            }
            _ => Err(Error::invalid(format!("a store URL starts with {FORMS}"))),
        }
    }
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory",
            Self::Sqlite => "sqlite",
            Self::Redis => "redis",
            Self::Nats => "nats",
            Self::Http => "http",
        })
    }
}
