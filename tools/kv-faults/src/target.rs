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
    /// The same, with synchronous=normal
    SqliteNormal,
    /// One Redis server that syncs every write
    Redis,
    /// One Redis server that keeps only snapshots, with durability=server
    RedisStock,
    /// A primary, a replica and three sentinels
    RedisSentinel,
    /// Three Redis primaries, each with a replica
    RedisCluster,
    /// One NATS server that syncs every write
    Nats,
    /// A cluster of three such NATS servers
    NatsCluster,
    /// Two processes of kv serve over one SQLite file, which are killed in turn
    Http,
}

/// Whether a deployment is opened as a user would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Safety {
    /// It is.
    #[default]
    On,
    /// It syncs nothing, waits for no replica and withholds no lock, and yet is excused nothing.
    /// That shows what the faults and the checks can catch.
    Off,
}

impl Target {
    /// Whether its clients reach a server, whose clock may differ from theirs.
    pub(crate) fn has_server(self) -> bool {
        !matches!(self, Self::Memory | Self::Sqlite | Self::SqliteNormal)
    }

    /// What follows the address in its URL.
    pub(crate) fn query(self, safety: Safety) -> &'static str {
        match (self, safety) {
            (Self::Memory | Self::Http, _)
            | (Self::Sqlite | Self::Redis | Self::RedisSentinel, Safety::On) => "",
            (Self::Sqlite | Self::SqliteNormal, _) => "?synchronous=normal",
            (Self::RedisStock, Safety::On) => "?durability=server",
            (Self::Redis | Self::RedisStock | Self::RedisSentinel, _) => "?durability=none",
            (Self::RedisCluster, Safety::On) => "?shards=4",
            (Self::RedisCluster, Safety::Off) => "?shards=4&durability=none",
            (Self::Nats, _) | (Self::NatsCluster, Safety::On) => "?sync_interval=always",
            (Self::NatsCluster, Safety::Off) => "?replicas=1&sync_interval=always",
        }
    }

    /// Whether a word in its URL gives up the writes that this fault can cost.
    pub(crate) fn may_lose_writes_to(self, fault: Fault) -> bool {
        matches!(
            (self, fault),
            (Self::SqliteNormal, Fault::PowerCut) | (Self::RedisStock, Fault::KillServer)
        )
    }

    /// The faults of a round. The steps of the clock cancel out.
    pub(crate) fn faults(self) -> Vec<Fault> {
        use Fault::*;
        let own: &[Fault] = match self {
            Self::Memory => return vec![KillClient; 4],
            Self::Sqlite => {
                let own = [KillAllClients, PowerCut, ClockForward, ClockBack];
                return [&[KillClient, PauseClient].repeat(2)[..], &own].concat();
            }
            Self::SqliteNormal => return vec![KillAllClients, PowerCut, PauseClient],
            Self::RedisStock => return vec![KillServer, KillServer, KillClient, DropReply],
            Self::Redis => &[PowerCut, ClockForward, ClockBack],
            Self::RedisSentinel => &[Failover, Switchover, FailoverToLaggard],
            Self::RedisCluster => &[MigrateSlot, Failover, FailoverToLaggard],
            Self::Http => &[KillServer, PowerCut, ClockForward, ClockBack],
            Self::Nats => &[KillServer],
            Self::NatsCluster => &[KillLeader, FreezeLeader, IsolateLeader, WipeNode],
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
