use anyhow::{Context, Result, ensure};

use super::server::{ADMIN, Role};
use super::{Redis, RedisBuilder, Reply};
use crate::{url, wait_for};

const NAME: &str = RedisSentinel::NAME;

/// A primary, a replica and three sentinels, which fail over about a second after the primary
/// stops answering.
#[derive(Debug)]
pub struct RedisSentinel {
    sentinels: Vec<Redis>,
    nodes: [Redis; 2],
}

impl RedisSentinel {
    /// The name under which the sentinels know the primary.
    pub const NAME: &str = "primary";

    /// Starts the deployment with the default settings; see [`RedisBuilder::start_sentinel`].
    pub fn start() -> Result<Self> {
        Redis::builder().start_sentinel()
    }

    pub(super) fn launch(settings: RedisBuilder) -> Result<Self> {
        let primary = settings.clone().start()?;
        let replica = settings.clone().start_replica_of(&primary)?;
        let address = primary.public_address();
        let sentinel = settings
            .for_sentinels()
            .config(format!(
                "sentinel monitor {NAME} {} {} 2",
                address.ip(),
                address.port()
            ))
            .config(format!("sentinel auth-user {NAME} {ADMIN}"))
            .config(format!("sentinel auth-pass {NAME} {ADMIN}"))
            // A sentinel may take a second to dial a new primary, and must not think it down by then.
            .config(format!("sentinel down-after-milliseconds {NAME} 2000"))
            .config(format!("sentinel failover-timeout {NAME} 3000"));
        let sentinels = (0..3)
            .map(|_| sentinel.clone().launch(Role::Sentinel))
            .collect::<Result<_>>()?;
        let deployment = Self {
            sentinels,
            nodes: [primary, replica],
        };
        deployment.wait_until_settled()?;
        Ok(deployment)
    }

    /// The store URL.
    pub fn url(&self) -> String {
        let hosts = url::join(self.sentinels.iter().map(Redis::address), ",");
        format!("redis+sentinel://{}{hosts}/{NAME}", self.nodes[0].login())
    }

    /// The two data servers. The first starts as the primary.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The three sentinels.
    pub fn sentinels(&self) -> &[Redis] {
        &self.sentinels
    }

    /// The server that most sentinels name as the primary.
    pub fn primary(&self) -> Result<&Redis> {
        Ok(&self.nodes[self.primary_index()?])
    }

    /// The other data server.
    pub fn replica(&self) -> Result<&Redis> {
        Ok(&self.nodes[1 - self.primary_index()?])
    }

    /// Kills the primary and waits until the sentinels have promoted the replica. Returns the
    /// killed server, which rejoins as the replica if it is restarted.
    pub fn fail_over(&self) -> Result<&Redis> {
        self.wait_until_settled()?;
        let old = self.primary_index()?;
        self.nodes[old].kill()?;
        wait_for("the sentinels to promote the replica", || {
            ensure!(
                self.primary_index()? != old,
                "they still name the old primary"
            );
            Ok(())
        })?;
        Ok(&self.nodes[old])
    }

    /// Waits until the replica has every write made so far, and every running sentinel is able to
    /// fail over.
    pub fn wait_until_settled(&self) -> Result<()> {
        wait_for("the sentinels to settle", || {
            let (history, written) = self.primary()?.replication_offset()?;
            self.primary()?
                .expect(&["INFO", "replication"], "role", "master")?;
            self.replica()?
                .expect(&["INFO", "replication"], "master_link_status", "up")?;
            for sentinel in self.running_sentinels() {
                let primary = sentinel.command(&["SENTINEL", "MASTER", NAME])?;
                expect(&primary, "flags", "master")?;
                expect(&primary, "num-other-sentinels", "2")?;
                let replicas = sentinel.command(&["SENTINEL", "REPLICAS", NAME])?;
                expect(
                    replicas.items().first().context("no replica is known")?,
                    "flags",
                    "slave",
                )?;
            }
            let (followed, replicated) = self.replica()?.replication_offset()?;
            ensure!(
                followed == history && replicated >= written,
                "the replica is behind"
            );
            Ok(())
        })
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &Redis> {
        self.sentinels
            .iter()
            .filter(|sentinel| sentinel.id().is_some())
    }

    fn primary_index(&self) -> Result<usize> {
        let first = self.nodes[0].public_address().port().to_string();
        let mut votes = [0, 0];
        for sentinel in self.running_sentinels() {
            let address = sentinel.command(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME])?;
            let port = address.items().get(1).and_then(Reply::text);
            votes[usize::from(port != Some(&first))] += 1;
        }
        ensure!(
            votes[0] != votes[1],
            "the sentinels do not agree on a primary"
        );
        Ok(usize::from(votes[1] > votes[0]))
    }
}

/// Fails unless a list of alternating names and values gives `name` this `value`.
fn expect(pairs: &Reply, name: &str, value: &str) -> Result<()> {
    let pair = pairs
        .items()
        .chunks_exact(2)
        .find(|pair| pair[0].text() == Some(name));
    let found = pair.and_then(|pair| pair[1].text());
    ensure!(found == Some(value), "{name} is {found:?}");
    Ok(())
}
