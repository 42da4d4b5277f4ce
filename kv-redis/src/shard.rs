use crate::Durability;
use crate::attach::Purpose;
use crate::batcher::Batcher;
use crate::bond::{Bond, Known};
use crate::format::{Keys, State, shard_of};
use crate::net::{Effort, Line, Link, Replies, Request, Script};
use crate::read::Reader;
use crate::sweeper::Sweeper;
use crate::write::Writer;
use kv_core::backend::checkpoints;
use kv_core::{Access, Bucket, Error, ErrorKind, HistoryLimits, Result, Timestamp};
use parking_lot::Mutex;
use redis::ToRedisArgs;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

/// What the shards of one handle share.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) bucket: Bucket,
    pub(crate) access: Access,
    pub(crate) shards: usize,
    pub(crate) timeout: Duration,
    pub(crate) durability: Durability,
    /// The bucket's bounds as last seen, with which a wiped shard is created again.
    pub(crate) history: Mutex<HistoryLimits>,
    /// What every request fails with, once the bucket is known to have lost writes or been
    /// replaced.
    pub(crate) failure: OnceLock<Error>,
    pub(crate) has_warned: AtomicBool,
    /// The shard that holds the checkpoints.
    pub(crate) checkpoints: OnceLock<Weak<Shard>>,
}

impl Settings {
    pub(crate) fn check_sound(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn not_found(&self) -> Error {
        let message = format!("Redis has no bucket \"{}\"", self.bucket);
        Error::new(ErrorKind::NotFound, message)
    }
}

/// A part of a bucket that lives on one server and has one order of events.
pub(crate) struct Shard {
    pub(crate) this: Weak<Self>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) index: usize,
    pub(crate) keys: Keys,
    pub(crate) link: Arc<Link>,
    pub(crate) readers: Batcher<Reader>,
    pub(crate) writers: Batcher<Writer>,
    /// The events of a batch have consecutive revisions, so writes without events go apart.
    pub(crate) checkpoint_writers: Batcher<Writer>,
    pub(crate) sweeper: Sweeper,
    /// The first shard, unless this is it. Its epoch is the store's id.
    pub(crate) first: Option<Arc<Shard>>,
    pub(crate) bond: Mutex<Bond>,
    pub(crate) attaching: tokio::sync::Mutex<()>,
    pub(crate) trimming: Arc<tokio::sync::Mutex<()>>,
}

impl Shard {
    /// Every shard of a bucket, given the link to the first. It costs no I/O.
    pub(crate) fn all(settings: Settings, link: Link) -> Vec<Arc<Self>> {
        let (settings, link) = (Arc::new(settings), Arc::new(link));
        // A server that syncs does so for each batch, so two small ones are slower than one large.
        let write_lanes = match settings.durability {
            Durability::Full => 1,
            Durability::Server | Durability::None => 2,
        };
        let mut shards: Vec<Arc<Self>> = Vec::new();
        for index in 0..settings.shards {
            let keys = Keys::new(&settings.bucket, index, settings.shards);
            shards.push(Arc::new_cyclic(|this| Self {
                this: this.clone(),
                settings: settings.clone(),
                index,
                link: link.for_key(keys.data()),
                keys,
                readers: Batcher::new(2),
                writers: Batcher::new(write_lanes),
                checkpoint_writers: Batcher::new(write_lanes),
                sweeper: Sweeper::default(),
                first: shards.first().cloned(),
                bond: Mutex::default(),
                attaching: tokio::sync::Mutex::default(),
                trimming: Arc::default(),
            }));
        }
        let holder = shard_of(&checkpoints::scope(), shards.len());
        let _ = settings.checkpoints.set(Arc::downgrade(&shards[holder]));
        shards
    }

    pub(crate) fn known(&self) -> Known {
        self.bond.lock().known.clone()
    }

    /// The time that one request gets.
    pub(crate) fn effort(&self) -> Effort {
        Effort::within(self.settings.timeout)
    }

    pub(crate) async fn call(
        &self,
        request: &Request,
        line: Option<&Line>,
        effort: &mut Effort,
    ) -> Result<Replies> {
        self.settings.check_sound()?;
        self.link.call(request, line, effort).await
    }

    /// A call of a script that is safe to repeat.
    pub(crate) fn request(&self, script: &'static Script, arguments: impl ToRedisArgs) -> Request {
        let mut command = script.command(self.keys.all(), 4, 0);
        command.arg(arguments);
        Request::script(script, command)
    }

    pub(crate) async fn run(
        &self,
        script: &'static Script,
        arguments: impl ToRedisArgs,
        mut effort: Effort,
    ) -> Result<Replies> {
        let request = self.request(script, arguments);
        self.call(&request, None, &mut effort).await
    }

    /// Checks the state in the reply to a read, and catches up with whatever has changed.
    pub(crate) async fn review(
        &self,
        (asked, sent): (Known, Duration),
        (now, stored): (Timestamp, Option<Vec<u8>>),
        effort: Effort,
    ) -> Result<Option<State>> {
        let state = self.state(stored)?;
        if let Some(loss) = asked.loss(state.as_ref()) {
            self.suffer(loss)?;
        }
        let Some(state) = state else {
            return Ok(None);
        };
        let is_known = asked.describes(&state) && state.issued >= asked.reached;
        let has_stepped = {
            let mut bond = self.bond.lock();
            bond.hear(sent, now);
            if is_known {
                bond.saw(&asked, state.issued);
            }
            bond.unreported().is_some()
        };
        if has_stepped || !is_known {
            Box::pin(self.attach(Purpose::Look, effort)).await?;
        }
        Ok(Some(state))
    }

    pub(crate) fn state(&self, stored: Option<Vec<u8>>) -> Result<Option<State>> {
        let state = stored.as_deref().map(State::read).transpose()?;
        state.iter().try_for_each(|state| self.check(state))?;
        Ok(state)
    }

    pub(crate) fn check(&self, state: &State) -> Result<()> {
        let Settings { bucket, shards, .. } = &*self.settings;
        if state.shards != *shards {
            let message = format!(
                "the bucket {bucket} was created anew, and its shard count went from {shards} to \
                 {}: open it again",
                state.shards
            );
            // The other shards may have survived, but are no longer part of the bucket.
            let failure = Error::new(ErrorKind::Unsupported, message);
            return Err(self.settings.failure.get_or_init(|| failure).clone());
        }
        if self.first.is_none() {
            *self.settings.history.lock() = state.history;
        }
        Ok(())
    }
}
