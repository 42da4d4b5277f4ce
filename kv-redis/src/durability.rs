use kv_core::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// What a store asks of its servers, and so what it can promise. In a URL it is `?durability=`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// Acknowledged writes survive any single crash, restart, power cut or failover, and locks are
    /// exclusive. The server must have `appendonly yes` and `appendfsync always`, and say so.
    #[default]
    Full,
    /// Writes last as long as the server keeps them, which suits a stock or managed Redis. Locks
    /// stay exclusive, because they wait out their leases after a restart or a failover.
    Server,
    /// For a scratch server. Neither replicas nor lost leases are waited for, so a lock can have
    /// two holders after a restart or a failover.
    None,
}

impl Durability {
    fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Server => "server",
            Self::None => "none",
        }
    }
}

impl FromStr for Durability {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = [Self::Full, Self::Server, Self::None].into_iter();
        all.find(|it| it.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| Error::invalid("durability must be full, server or none"))
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
