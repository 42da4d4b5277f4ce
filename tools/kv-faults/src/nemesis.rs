//! Causes faults, and heals them.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use kv_testbed::{Nats, NatsCluster, Proxy, Redis, RedisCluster, RedisSentinel, wait_for};
use serde::{Deserialize, Serialize};

use crate::client::MUTEX;
use crate::client::keys::Family;
use crate::clock::{TICK, until_next_tick};
use crate::crew::Crew;
use crate::deployment::{CLIENTS, Deployment, streams};

/// Something that goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    /// A client gets SIGKILL, or in memory its task is aborted, and another takes its place.
    KillClient,
    /// Every client gets SIGKILL, so that the next to open the file must recover it.
    KillAllClients,
    /// A client gets SIGSTOP, at times for longer than its locks' TTL.
    PauseClient,
    /// A server gets SIGKILL, and is restarted on its data.
    KillServer,
    /// A server gets SIGSTOP.
    PauseServer,
    /// Traffic is held back in each direction.
    Delay,
    /// Open connections are reset.
    Reset,
    /// Open connections are reset, and new ones refused.
    Refuse,
    /// Traffic stops, and afterwards either arrives late or is lost with its connection.
    Blackhole,
    /// Requests reach the server, and their connections are reset in place of the reply.
    DropReply,
    /// The machine that holds the data dies, and loses all that it had not synced.
    PowerCut,
    /// That machine's clock jumps forward, by more than any TTL.
    ClockForward,
    /// It jumps back by as much.
    ClockBack,
    /// A primary gets SIGKILL, its replica is promoted, and it rejoins.
    Failover,
    /// The same, some time after the replica has stopped hearing from it.
    FailoverToLaggard,
    /// The sentinels promote the replica while the old primary still takes writes.
    Switchover,
    /// A slot in use moves to another Cluster node, one key at a time.
    MigrateSlot,
    /// A stream's leader gets SIGKILL, and is restarted once another has been elected.
    KillLeader,
    /// A stream's leader gets SIGSTOP, and wakes once another has been elected.
    FreezeLeader,
    /// A stream's leader is cut off from its peers, but not its clients, until it is replaced.
    IsolateLeader,
    /// A server of a replicated stream comes back with an empty disk.
    WipeNode,
}

pub(crate) const CLOCK_STEP: Duration = Duration::from_secs(3);

pub(crate) struct Nemesis<'a> {
    pub(crate) deployment: &'a Deployment,
    pub(crate) bucket: &'a str,
    pub(crate) rng: Rng,
}

impl Nemesis<'_> {
    /// Causes a fault, and returns once it is healed.
    pub(crate) fn strike(&mut self, fault: Fault, crew: &mut Crew<'_>) -> Result<()> {
        let lasting = Duration::from_millis(self.rng.u64(100..1800));
        let client = self.rng.usize(..CLIENTS);
        let streams = streams(self.bucket);
        let stream = &streams[self.rng.usize(..streams.len())];
        // Early in a burst, when requests are in flight.
        sleep(until_next_tick() + Duration::from_micros(self.rng.u64(500..5000)));
        match (fault, self.deployment) {
            (Fault::KillClient, _) => crew.replace(client..client + 1, || Ok(())),
            (Fault::KillAllClients, _) => crew.replace(0..CLIENTS, || Ok(())),
            (Fault::PowerCut, Deployment::Sqlite(file)) => {
                crew.replace(0..CLIENTS, || file.machine.cut_power())
            }
            (Fault::PowerCut, Deployment::Redis(server, _)) => {
                server.cut_power()?;
                server.restart()
            }
            (Fault::PowerCut, Deployment::Http(servers)) => servers.cut_power(),
            (Fault::KillServer, Deployment::Http(servers)) => servers.kill_next(lasting / 2),
            (Fault::PauseServer, Deployment::Http(servers)) => servers.pause_next(lasting),
            (Fault::ClockForward, it) => it.machine()?.step_clock_forward(CLOCK_STEP),
            (Fault::ClockBack, it) => it.machine()?.step_clock_back(CLOCK_STEP),
            (Fault::PauseClient, _) => crew.pause(client, lasting),
            (Fault::KillServer | Fault::PauseServer, deployment) => {
                let server =
                    (self.rng.choice(deployment.servers())).context("there is no server")?;
                if fault == Fault::KillServer {
                    server.process().kill()?;
                    sleep(lasting / 2);
                    server.restart()
                } else {
                    server.process().pause()?;
                    sleep(lasting);
                    server.process().resume()
                }
            }
            (Fault::Delay | Fault::Reset | Fault::Refuse | Fault::Blackhole, _) => {
                self.disturb_network(fault, lasting);
                Ok(())
            }
            (Fault::DropReply, _) => self.drop_replies(),
            (Fault::Failover, Deployment::RedisSentinel(sentinel)) => {
                sentinel.fail_over()?.restart()
            }
            (Fault::FailoverToLaggard, Deployment::RedisSentinel(sentinel)) => {
                let (old, replica) = (sentinel.primary()?, sentinel.replica()?);
                after_lagging(replica, lasting, || {
                    old.kill()?;
                    wait_for("the sentinels to promote the replica", || {
                        ensure!(
                            sentinel.primary()?.address() == replica.address(),
                            "not yet"
                        );
                        Ok(())
                    })
                })?;
                old.restart()
            }
            (Fault::Failover, Deployment::RedisCluster(cluster)) => {
                cluster.fail_over(self.busy_slot(cluster)?)?.restart()
            }
            (Fault::FailoverToLaggard, Deployment::RedisCluster(cluster)) => {
                let slot = self.busy_slot(cluster)?;
                let replica = cluster.replica_of(slot)?;
                after_lagging(replica, lasting, || cluster.fail_over(slot))?.restart()
            }
            (Fault::WipeNode, Deployment::NatsCluster(cluster)) => {
                let node = match self.rng.choice(cluster.nodes()) {
                    Some(any) if self.rng.bool() => any,
                    _ => cluster.stream_leader(stream)?,
                };
                node.wipe()?;
                sleep(lasting);
                node.restart()
            }
            (Fault::Switchover, Deployment::RedisSentinel(sentinel)) => switch_over(sentinel),
            (Fault::MigrateSlot, Deployment::RedisCluster(cluster)) => self.migrate(cluster),
            (Fault::KillLeader, Deployment::NatsCluster(cluster)) => {
                let leader = cluster.stream_leader(stream)?;
                leader.kill()?;
                cluster.stream_leader(stream)?;
                leader.restart()
            }
            (Fault::FreezeLeader, Deployment::NatsCluster(cluster)) => {
                let leader = cluster.stream_leader(stream)?;
                leader.pause()?;
                await_successor(cluster, stream, leader)?;
                leader.resume()
            }
            (Fault::IsolateLeader, Deployment::NatsCluster(cluster)) => {
                let leader = cluster.stream_leader(stream)?;
                let routes = cluster.routes_of(leader);
                routes.iter().for_each(|route| route.blackhole());
                await_successor(cluster, stream, leader)?;
                if self.rng.bool() {
                    routes.iter().for_each(|route| route.reset());
                }
                routes.iter().for_each(|route| route.heal());
                Ok(())
            }
            _ => bail!("{fault:?} does not apply to this deployment"),
        }
    }

    /// Disturbs the traffic through one proxy, or through all.
    pub(crate) fn disturb_network(&mut self, fault: Fault, lasting: Duration) {
        let mut proxies = self.deployment.proxies();
        if self.rng.bool() {
            self.rng.shuffle(&mut proxies);
            proxies.truncate(1);
        }
        let each = |act: &dyn Fn(&Proxy)| proxies.iter().for_each(|proxy| act(proxy));
        let delay = Duration::from_millis(self.rng.u64(10..300));
        match fault {
            Fault::Delay => each(&|proxy| proxy.delay(delay)),
            Fault::Refuse => each(&Proxy::refuse),
            Fault::Blackhole => each(&Proxy::blackhole),
            _ => return each(&Proxy::reset),
        }
        sleep(lasting);
        if self.rng.bool() && fault == Fault::Blackhole {
            each(&Proxy::reset);
        }
        each(&Proxy::heal);
    }

    /// Drops replies about a counter, a put and the lock, where a blind retry would do most harm.
    fn drop_replies(&self) -> Result<()> {
        let proxies = self.deployment.proxies();
        let dropped = || -> u64 { proxies.iter().map(|proxy| proxy.dropped_replies()).sum() };
        let before = dropped();
        wait_for("a reply to drop", || {
            for bait in [Family::Counter.prefix(), "value-", MUTEX] {
                proxies.iter().for_each(|proxy| proxy.drop_reply_to(bait));
                sleep(3 * TICK);
            }
            ensure!(dropped() > before, "no client made a request");
            Ok(())
        })?;
        proxies.iter().for_each(|proxy| proxy.heal());
        Ok(())
    }

    fn busy_slot(&mut self, cluster: &RedisCluster) -> Result<u16> {
        (self.rng.choice(cluster.occupied_slots()?)).context("no slot is in use")
    }

    fn migrate(&mut self, cluster: &RedisCluster) -> Result<()> {
        let slot = self.busy_slot(cluster)?;
        let pause = Duration::from_millis(self.rng.u64(..300));
        cluster.migrate_slot(slot, || sleep(pause))
    }
}

fn await_successor(cluster: &NatsCluster, stream: &str, old: &Nats) -> Result<()> {
    wait_for("another leader", || {
        let leader = cluster.stream_leader(stream)?;
        ensure!(leader.id() != old.id(), "the old one is still named");
        Ok(())
    })?;
    // Time for the others to write what the old leader will not know of.
    sleep(5 * TICK);
    Ok(())
}

/// Cuts a replica off from its primary for a while before `promote`.
fn after_lagging<T>(
    replica: &Redis,
    lasting: Duration,
    promote: impl FnOnce() -> Result<T>,
) -> Result<T> {
    replica.cut_replication()?;
    sleep(lasting);
    let promoted = promote()?;
    replica.restore_replication()?;
    Ok(promoted)
}

fn switch_over(deployment: &RedisSentinel) -> Result<()> {
    let old = deployment.primary()?.address();
    let order = ["SENTINEL", "FAILOVER", RedisSentinel::NAME];
    wait_for("the sentinels to name the new primary", || {
        if deployment.primary()?.address() == old {
            // A failover that is slow gets abandoned. While one is under way, this is refused.
            deployment.sentinels()[0].command(&order)?;
            bail!("they name the old");
        }
        Ok(())
    })
}
