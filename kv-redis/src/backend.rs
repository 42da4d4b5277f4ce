use crate::batcher::submit;
use crate::format::{address, shard_of};
use crate::log::Streams;
use crate::plan::Step;
use crate::read::{Reader, Snapshot};
use crate::scripts::{DESTROY, REBUILD, TRIM};
use crate::shard::Shard;
use crate::write::Writer;
use crate::{info, scan, sweeper};
use futures::stream::BoxStream;
use kv_core::backend::{Backend, Hub, Outcome, Reply, Scan, Subscription, Write};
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
        Reply::later(submit::<Reader>(self.shard(scope), address(scope, key)))
    }

    fn apply<'a>(&'a self, scope: &'a Scope, key: &'a str, write: Write<'a>) -> Reply<'a, Outcome> {
        let step = Step::new(scope, key, &write);
        Reply::later(submit::<Writer>(self.shard(scope), step))
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        scan::scan(&self.shards, scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(self.hub.subscribe(filter, after))
    }

    fn id(&self) -> StoreId {
        self.shards[0].epoch()
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(info::describe(&self.shards))
    }

    fn maintain(&self, _: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async move {
            let mut reclaimed = Reclaimed::default();
            for shard in &self.shards {
                maintain(shard, &mut reclaimed).await?;
            }
            Ok(reclaimed)
        })
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(async move {
            self.streams.mark_destroyed();
            // The first shard knows the count, so it goes last.
            for shard in self.shards.iter().rev() {
                let no_arguments: &[&str] = &[];
                let destroying = shard.run(&DESTROY, no_arguments, shard.effort());
                let mut reply = destroying.await?.list()?;
                let _time = reply.value()?;
                shard.state(reply.optional()?)?;
            }
            Ok(())
        })
    }
}

async fn maintain(shard: &Arc<Shard>, reclaimed: &mut Reclaimed) -> Result<()> {
    if Snapshot::of(shard, shard.effort()).await?.state.is_none() {
        return Ok(());
    }
    // What falls due after this is left, so that the work has an end.
    let started = shard.attach(shard.effort()).await?.now;
    let mut cursor = b"0".to_vec();
    loop {
        cursor = shard.run(&REBUILD, cursor, shard.effort()).await?.bytes()?;
        if cursor == b"0" {
            break;
        }
    }
    loop {
        let swept = sweeper::sweep(shard).await?;
        reclaimed.expired += swept.entries;
        if !swept.more || swept.due > Some(started) {
            break;
        }
    }
    loop {
        let events: u64 = shard.run(&TRIM, false, shard.effort()).await?.parse()?;
        reclaimed.events += events;
        // A short step has reached the bounds. While others write, none may ever be empty.
        if events < 512 {
            return Ok(());
        }
    }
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
