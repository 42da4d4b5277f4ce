use std::fmt;

use anyhow::{Result, bail};
use clap::ValueEnum;

/// A fixture in one backend crate's `conformance` test.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Backend {
    Memory,
    Sqlite,
    Redis,
    RedisCluster,
    Nats,
    NatsCluster,
    Http,
}

impl Backend {
    pub(super) fn of_url(url: &str) -> Result<Self> {
        let (scheme, _) = url.trim().split_once(':').unwrap_or_default();
        Ok(match scheme.to_ascii_lowercase().as_str() {
            "memory" => Self::Memory,
            "sqlite" => Self::Sqlite,
            "nats" | "tls" | "ws" | "wss" => Self::Nats,
            "http" | "https" => Self::Http,
            "redis+cluster" | "rediss+cluster" => Self::RedisCluster,
            scheme if scheme.starts_with("redis") => Self::Redis,
            // The text is not repeated, since it may hold a password.
            _ => bail!("--url must start like sqlite:PATH, redis://HOST or nats://HOST"),
        })
    }

    pub(super) fn package(self) -> &'static str {
        match self {
            Self::Memory => "kv-memory",
            Self::Sqlite => "kv-sqlite",
            Self::Redis | Self::RedisCluster => "kv-redis",
            Self::Nats | Self::NatsCluster => "kv-nats",
            Self::Http => "kv-server",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
