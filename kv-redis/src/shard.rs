use crate::Durability;
use crate::batcher::Batcher;
use crate::format::{Keys, State};
use crate::net::{Effort, Link, Replies, Request, Script};
use crate::read::Reader;
use crate::scripts;
use crate::sweeper::Sweeper;
use crate::write::Writer;
use kv_core::{Bucket, Error, ErrorKind, HistoryLimits, Result, StoreId, Timestamp};
use parking_lot::Mutex;
use redis::ToRedisArgs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// What the shards of one handle share.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) bucket: Bucket,
    pub(crate) shards: usize,
    pub(crate) timeout: Duration,
    pub(crate) durability: Durability,
    /// The bucket's bounds as last seen, with which a wiped shard is created again.
    pub(crate) history: Mutex<HistoryLimits>,
}

/// A part of a bucket that lives on one server and has one order of events.
pub(crate) struct Shard {
    pub(crate) settings: Arc<Settings>,
    pub(crate) keys: Keys,
    pub(crate) link: Arc<Link>,
    pub(crate) readers: Batcher<Reader>,
    pub(crate) writers: Batcher<Writer>,
    pub(crate) sweeper: Sweeper,
    /// The first shard, unless this is it. Its epoch is the store's id.
    first: Option<Arc<Shard>>,
    /// As last seen, or zero.
    epoch: AtomicU64,
}

/// What `open.lua` found.
pub(crate) struct Opened {
    pub(crate) now: Timestamp,
    pub(crate) state: State,
    pub(crate) created: bool,
}

/// What opening does to the history bounds of a shard that exists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bounds {
    Keep,
    Replace,
}

impl Opened {
    /// Reads a shard's state, after creating the shard if it is missing.
    pub(crate) async fn fetch(
        link: &Link,
        keys: &Keys,
        seed: [u64; 5],
        bounds: Bounds,
        mut effort: Effort,
    ) -> Result<Self> {
        let request = script_request(&scripts::OPEN, keys, (&seed, bounds == Bounds::Replace));
        let mut reply = link.call(&request, None, &mut effort).await?.list()?;
        Ok(Self {
            now: Timestamp::from_micros(reply.parse()?),
            state: State::read(&reply.bytes()?)?,
            created: reply.parse()?,
        })
    }
}

fn script_request(script: &'static Script, keys: &Keys, arguments: impl ToRedisArgs) -> Request {
    let mut command = script.command(keys.all(), 4, 0);
    command.arg(arguments);
    Request::script(script, command)
}

impl Shard {
    /// Every shard of a bucket, given the link to the first. It costs no I/O.
    pub(crate) fn all(settings: Settings, link: Link) -> Vec<Arc<Self>> {
        let (settings, link) = (Arc::new(settings), Arc::new(link));
        let mut shards: Vec<Arc<Self>> = Vec::new();
        for index in 0..settings.shards {
            let keys = Keys::new(&settings.bucket, index, settings.shards);
            shards.push(Arc::new(Self {
                settings: settings.clone(),
                link: link.for_key(keys.data()),
                keys,
                readers: Batcher::default(),
                writers: Batcher::default(),
                sweeper: Sweeper::default(),
                first: shards.first().cloned(),
                epoch: AtomicU64::new(0),
            }));
        }
        shards
    }

    pub(crate) fn epoch(&self) -> StoreId {
        StoreId::new(self.epoch.load(Relaxed))
    }

    /// The time that one request gets.
    pub(crate) fn effort(&self) -> Effort {
        Effort::within(self.settings.timeout)
    }

    /// Runs a script that is safe to repeat.
    pub(crate) async fn run(
        &self,
        script: &'static Script,
        arguments: impl ToRedisArgs,
        mut effort: Effort,
    ) -> Result<Replies> {
        let request = script_request(script, &self.keys, arguments);
        self.link.call(&request, None, &mut effort).await
    }

    /// Learns the shard's epoch, and the store's id with it. What is missing is created.
    pub(crate) async fn attach(&self, effort: Effort) -> Result<Opened> {
        if let Some(first) = &self.first {
            first.open(Bounds::Keep, effort).await?;
        }
        self.open(Bounds::Keep, effort).await
    }

    pub(crate) async fn open(&self, bounds: Bounds, effort: Effort) -> Result<Opened> {
        let seed = State::seed(self.settings.shards, *self.settings.history.lock());
        let opened = Opened::fetch(&self.link, &self.keys, seed, bounds, effort).await?;
        self.adopt(&opened)?;
        Ok(opened)
    }

    pub(crate) fn adopt(&self, opened: &Opened) -> Result<()> {
        self.check(&opened.state)?;
        self.sweeper.set_clock(opened.now);
        self.epoch.store(opened.state.head.epoch().get(), Relaxed);
        Ok(())
    }

    /// Reads a state that came with a reply.
    pub(crate) fn state(&self, stored: Option<Vec<u8>>) -> Result<Option<State>> {
        let state = stored.as_deref().map(State::read).transpose()?;
        state.iter().try_for_each(|state| self.check(state))?;
        Ok(state)
    }

    fn check(&self, state: &State) -> Result<()> {
        let Settings { bucket, shards, .. } = &*self.settings;
        if state.shards != *shards {
            let message = format!(
                "the bucket {bucket} was created anew, and its shard count went from {shards} to \
                 {}: open it again",
                state.shards
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if self.first.is_none() {
            *self.settings.history.lock() = state.history;
        }
        Ok(())
    }
}
