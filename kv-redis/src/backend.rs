use crate::attach::Purpose;
use crate::format::shard_of;
use crate::log::Streams;
use crate::read::Snapshot;
use crate::scripts::{DESTROY, REBUILD};
use crate::shard::Shard;
use crate::trim::{self, Precision};
use crate::{Durability, info, read, scan, write};
use futures::TryFutureExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use kv_core::backend::{
    Backend, Committed, ConnectionMonitor, Disruption, Hub, Reply, Scan, Subscription, Transaction,
};
use kv_core::{Cursor, Entry, Filter, Info, Item, Maintenance, Reclaimed, Result, Scope, StoreId};
use std::fmt;
use std::sync::Arc;

pub(crate) struct RedisBackend {
    /// Never empty.
    shards: Vec<Arc<Shard>>,
    streams: Arc<Streams>,
    hub: Hub<Streams>,
}

impl RedisBackend {
    pub(crate) fn new(shards: Vec<Arc<Shard>>) -> Self {
        let streams = Arc::new(Streams::new(&shards));
        Self {
            hub: Hub::tailing(streams.clone()),
            streams,
            shards,
        }
    }

    fn shard(&self, scope: &Scope) -> &Arc<Shard> {
        &self.shards[shard_of(scope, self.shards.len())]
    }
}

impl Backend for RedisBackend {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(read::get(self.shard(scope), scope, key))
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        match transaction.writes() {
            true => Reply::later(write::commit(self.shard(scope), scope, &transaction)),
            false => Reply::later(read::commit(self.shard(scope), scope, transaction)),
        }
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        scan::scan(&self.shards, scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(self.hub.subscribe(filter, after))
    }

    fn oldest(&self) -> Reply<'_, Cursor> {
        Reply::later(self.hub.oldest())
    }

    fn id(&self) -> StoreId {
        self.shards[0].known().epoch.unwrap_or(StoreId::new(0))
    }

    fn disruptions(&self, scope: &Scope) -> Vec<Disruption> {
        let shard = self.shard(scope);
        match shard.settings.durability {
            Durability::None => Vec::new(),
            Durability::Full | Durability::Server => shard.bond.lock().disruptions(),
        }
    }

    fn may_forget_locks(&self) -> bool {
        self.shards[0].settings.durability == Durability::Server
    }

    fn ping(&self) -> Reply<'_, ()> {
        let once = self.shards[0].effort().connecting_once();
        let asked = self
            .shards
            .iter()
            .map(move |shard| Snapshot::of(shard, once));
        Reply::later(try_join_all(asked).map_ok(drop))
    }

    fn connection(&self) -> Option<&ConnectionMonitor> {
        Some(&self.shards[0].link.monitor)
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(info::describe(&self.shards))
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async move {
            let mut reclaimed = Reclaimed::default();
            for shard in &self.shards {
                maintain(shard, maintenance, &mut reclaimed).await?;
            }
            Ok(reclaimed)
        })
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(async move {
            self.streams.set_destroyed(true);
            let destroyed = destroy(&self.shards).await;
            destroyed.inspect_err(|_| self.streams.set_destroyed(false))
        })
    }
}

async fn destroy(shards: &[Arc<Shard>]) -> Result<()> {
    // The first shard knows the count, so it goes last.
    for shard in shards.iter().rev() {
        let no_arguments: &[&str] = &[];
        let (request, mut effort) = (shard.request(&DESTROY, no_arguments), shard.effort());
        // It does not matter here whether the bucket is still the one that was opened.
        let mut reply = shard.link.call(&request, None, &mut effort).await?.list()?;
        let _time = reply.value()?;
        shard.state(reply.optional()?)?;
    }
    Ok(())
}

async fn maintain(
    shard: &Arc<Shard>,
    maintenance: Maintenance,
    reclaimed: &mut Reclaimed,
) -> Result<()> {
    if Snapshot::of(shard, shard.effort()).await?.state.is_none() {
        return Ok(());
    }
    // What falls due after this is left, so that the work has an end.
    let started = shard.require(Purpose::Write, shard.effort()).await?.now;
    let mut cursor = b"0".to_vec();
    loop {
        cursor = shard.run(&REBUILD, cursor, shard.effort()).await?.bytes()?;
        if cursor == b"0" {
            break;
        }
    }
    loop {
        let swept = write::sweep(shard).await?;
        reclaimed.expired += swept.entries;
        if !swept.more || swept.due > Some(started) {
            break;
        }
    }
    reclaimed.events += match maintenance {
        Maintenance::DropHistory => trim::everything(shard).await?,
        _ => trim::to_bounds(shard, Precision::Entry).await?,
    };
    Ok(())
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = &self.shards[0].link;
        f.debug_struct("Redis")
            .field("deployment", &link.deployment().name())
            .field("server", &link.node().name())
            .field("shards", &self.shards.len())
            .finish_non_exhaustive()
    }
}
