use std::fmt;

use clap::ValueEnum;

use crate::Fault;

/// A backend in one kind of deployment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Target {
    /// Tasks that share one store in memory
    Memory,
    /// Processes that share one file
    Sqlite,
    /// One Redis server that syncs every write
    Redis,
    /// A primary, a replica and three sentinels
    RedisSentinel,
    /// The same, with each write confirmed by the replica
    RedisSentinelWait,
    /// Three Redis primaries that sync every write
    RedisCluster,
    /// One NATS server that syncs every write
    Nats,
    /// Three such NATS servers, and a bucket with three replicas
    NatsCluster,
}

impl Target {
    /// Whether its clients reach a server, whose clock may differ from theirs.
    pub(crate) fn has_server(self) -> bool {
        !matches!(self, Self::Memory | Self::Sqlite)
    }

    /// The faults of the round with this seed.
    pub(crate) fn faults(self, seed: u64) -> Vec<Fault> {
        use Fault::*;
        let own: &[Fault] = match self {
            Self::Memory => return vec![KillClient; 4],
            Self::Sqlite => return [KillClient, KillAllClients, PauseClient].repeat(2),
            Self::Redis | Self::Nats => &[KillServer],
            // A failover excuses lost events for its whole round, so odd seeds cause none.
            Self::RedisSentinel if seed % 2 == 1 => &[],
            Self::RedisSentinel | Self::RedisSentinelWait => &[Failover, Switchover],
            Self::RedisCluster => &[MigrateSlot, MigrateSlot],
            Self::NatsCluster => &[KillLeader, FreezeLeader, IsolateLeader],
        };
        let common = [
            KillClient,
            PauseClient,
            KillServer,
            PauseServer,
            Delay,
            Reset,
            Refuse,
            Blackhole,
            DropReply,
        ];
        [&common, own].concat()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.pad(value.get_name())
    }
}
