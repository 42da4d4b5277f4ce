//! A bucket's two streams, and which of them holds a scope.
//!
//! The stock key-value bucket has the cluster scope. A stream of our own, out of the reach of stock
//! tools, has the others from the first write to one. In format 1 the stock bucket has them all.

use crate::conversion::{self, Inheritance};
use crate::creation::{self, first_sequence};
use crate::jetstream::{Attempt, Fault, Stream, unavailable};
use crate::label::{Birth, FORMAT, Label};
use crate::link::Link;
use crate::restarts::LOST_RUN;
use crate::settings::Settings;
use crate::shard::{Moment, Shard};
use futures::future::try_join;
use kv_core::backend::Disruption;
use kv_core::{Access, Bucket, Error, ErrorKind, Result, ScopeKind};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use tokio::time::{Instant, timeout_at};

/// A conversion's copy starts at least this far past the stock bucket, which goes on meanwhile.
const HEAD_START: u64 = 1 << 24;

/// The scopes that share a stream. As a number, it is their place in a cursor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Cluster,
    Scopes,
}

impl Part {
    pub(crate) const ALL: [Self; 2] = [Self::Cluster, Self::Scopes];

    pub(crate) fn of(kind: ScopeKind) -> Self {
        match kind {
            ScopeKind::Cluster => Self::Cluster,
            _ => Self::Scopes,
        }
    }
}

pub(crate) struct Streams {
    pub(crate) cluster: Arc<Shard>,
    own_stream: Arc<Stream>,
    own: OnceLock<Own>,
    converting: tokio::sync::Mutex<()>,
    /// Set once the stock bucket was seen in format 2 with no other scope's message.
    has_no_originals: AtomicBool,
    /// Why the bucket stays in format 1.
    obstacle: Mutex<Option<Error>>,
    /// Held while history is cut to make room. If that was in vain, it has the sum of the streams'
    /// newest sequences, and the time until which another try would be a waste.
    pub(crate) making_room: tokio::sync::Mutex<Option<(u64, Instant)>>,
}

/// The scopes' stream, once it is ready for use.
pub(crate) struct Own {
    pub(crate) shard: Arc<Shard>,
    pub(crate) birth: Birth,
    pub(crate) inheritance: Option<Inheritance>,
    /// Whether the stock bucket is known to need a label, so that one that goes is put back.
    pub(crate) needs_label: AtomicBool,
}

/// Where the scopes were found.
enum Found<'a> {
    Nowhere,
    /// In the stock bucket. The stream that they are moving to may exist.
    InPlace,
    Own(&'a Own),
}

impl Streams {
    pub(crate) async fn open(
        link: Link,
        bucket: &Bucket,
        domain: Option<String>,
        settings: Settings,
        until: Instant,
    ) -> Result<Self> {
        let link = Arc::new(link);
        let [stream, own_stream] =
            Part::ALL.map(|part| Arc::new(Stream::new(link.clone(), bucket, part, domain.clone())));
        let moment = Moment::now(&stream);
        let info = match stream.info(until).await {
            Err(Fault::NoBucket) if settings.access != Access::Create => {
                return Err(Error::new(ErrorKind::NotFound, "it does not exist"));
            }
            Err(Fault::NoBucket) if settings.read_only => {
                let message = "it does not exist, and a read-only store does not create it";
                return Err(Error::new(ErrorKind::ReadOnly, message));
            }
            Err(Fault::NoBucket) => {
                let label = Label::new(settings.wanted_history.unwrap_or_default(), None);
                creation::create(&stream, label, settings.shape, until).await?
            }
            info => info?,
        };
        let cluster = Arc::new(Shard::new(stream, settings, moment, &info)?);
        creation::finish(&cluster, until).await?;
        cluster.store_wanted_history(until).await?;
        let streams = Self {
            cluster,
            own_stream,
            own: OnceLock::new(),
            converting: tokio::sync::Mutex::default(),
            has_no_originals: AtomicBool::new(false),
            obstacle: Mutex::default(),
            making_room: tokio::sync::Mutex::default(),
        };
        streams.prepare(until).await;
        Ok(streams)
    }

    /// Does now what would hold up a request. A failure concerns only those who use the scopes, and
    /// they will meet it again.
    async fn prepare(&self, until: Instant) {
        // A caller's own client hears nothing of a missing permission.
        let patience = until - self.cluster.settings.timeout * 3 / 4;
        let prepared = async {
            if let Found::InPlace = self.find(patience.max(Instant::now())).await? {
                self.convert(conversion::Occasion::Unasked).await?;
            }
            let until = self.cluster.deadline();
            self.note_restart(until).await?;
            conversion::tidy(self, conversion::Occasion::Unasked).await
        };
        if let Err(error) = prepared.await.map_err(Error::from) {
            tracing::debug!(target: "kv_nats", %error, "cannot prepare the scopes' stream");
        }
    }

    pub(crate) fn own(&self) -> Option<&Own> {
        self.own.get()
    }

    pub(crate) fn obstacle(&self) -> Option<Error> {
        self.obstacle.lock().clone()
    }

    /// The streams that are known to exist.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &Arc<Shard>> {
        std::iter::once(&self.cluster).chain(self.own().map(|own| &own.shard))
    }

    /// The stream that holds a part, unless nothing was ever written to that.
    pub(crate) async fn holding(&self, part: Part, until: Instant) -> Attempt<Option<&Arc<Shard>>> {
        match (part, self.own()) {
            (Part::Cluster, _) => Ok(Some(&self.cluster)),
            (Part::Scopes, Some(own)) => Ok(Some(&own.shard)),
            (Part::Scopes, None) => Ok(match Box::pin(self.find(until)).await? {
                Found::Nowhere => None,
                Found::InPlace => Some(&self.cluster),
                Found::Own(own) => Some(&own.shard),
            }),
        }
    }

    /// The stream to write a part to, which may first be created.
    pub(crate) async fn accepting(&self, part: Part, until: Instant) -> Attempt<&Arc<Shard>> {
        loop {
            match self.holding(part, until).await? {
                Some(shard) if shard.stream.part == part || self.stays_in_place() => {
                    return Ok(shard);
                }
                Some(_) => {
                    self.cluster.check_writable()?;
                    let converting = Box::pin(self.convert(conversion::Occasion::Unasked));
                    // A write that is sent at the last moment would end in doubt.
                    let last = until - self.cluster.settings.timeout / 4;
                    let unfinished = |_| unavailable("the bucket is being converted to format 2");
                    timeout_at(last, converting).await.map_err(unfinished)??;
                }
                None => drop(Box::pin(self.create_own(false, until)).await?),
            }
            if Instant::now() >= until {
                return Err(unavailable("the scopes' stream is not ready").into());
            }
        }
    }

    /// Whether the scopes may still be written where they are.
    fn stays_in_place(&self) -> bool {
        self.obstacle.lock().is_some() && self.cluster.facts().format != Some(FORMAT)
    }

    async fn find(&self, until: Instant) -> Attempt<Found<'_>> {
        let mut facts = self.cluster.facts();
        if facts.format == Some(FORMAT) {
            self.cluster.keep_current(until).await?;
        } else {
            facts = self.cluster.refresh(until).await?.0;
        }
        if facts.format.is_some_and(|format| format < FORMAT) {
            return Ok(Found::InPlace);
        }
        let absence = match self.open_own(until).await {
            Ok((shard, birth)) => return self.take_up(shard, birth, until).await,
            Err(Fault::NoBucket) => Ok(Found::Nowhere),
            Err(Fault::Failed(error)) if error.kind() == ErrorKind::PermissionDenied => Err(error),
            Err(fault) => return Err(fault),
        };
        // A power cut can take the copy's whole stream, and leave the label and the originals.
        let may_be_lost = absence.is_ok() && !self.has_no_originals.load(Relaxed);
        if facts.format.is_none() || may_be_lost {
            if conversion::has_scopes(&self.cluster, until).await? {
                return Ok(Found::InPlace);
            }
            self.has_no_originals.store(facts.format.is_some(), Relaxed);
        }
        Ok(absence?)
    }

    async fn take_up(&self, shard: Shard, birth: Birth, until: Instant) -> Attempt<Found<'_>> {
        let inheritance = match birth.inherits {
            false if shard.newest() + 1 < birth.first => return Ok(Found::Nowhere),
            false => None,
            true => match Inheritance::read(&shard, until).await? {
                None => return Ok(Found::InPlace),
                // Only the stock bucket's samples reach back to before the copy was opened.
                inheritance => {
                    try_join(shard.refresh(until), self.cluster.refresh(until)).await?;
                    shard.clock.steps.inherit(&self.cluster.clock.steps);
                    inheritance
                }
            },
        };
        shard.store_wanted_history(until).await?;
        Ok(Found::Own(self.own.get_or_init(|| Own {
            shard: Arc::new(shard),
            birth,
            inheritance,
            needs_label: AtomicBool::new(birth.inherits),
        })))
    }

    async fn open_own(&self, until: Instant) -> Attempt<(Shard, Birth)> {
        let (stream, settings) = (self.own_stream.clone(), self.cluster.settings);
        let moment = Moment::now(&stream);
        let info = stream.info(until).await?;
        let shard = Shard::new(stream, settings, moment, &info)?;
        let birth = shard.facts().birth().ok_or_else(|| self.in_the_way())?;
        creation::finish(&shard, until).await?;
        Ok((shard, birth))
    }

    async fn create_own(&self, inherits: bool, until: Instant) -> Attempt<(Shard, Birth)> {
        self.cluster.check_writable()?;
        // A bucket that is gone must not get a second stream.
        let (facts, info) = self.cluster.refresh(until).await?;
        let lead = if inherits { HEAD_START } else { 1 };
        // An earlier copy is gone with any locks that were granted in it.
        let may_lack_grants = inherits && facts.format == Some(FORMAT);
        let birth = Birth {
            bucket: facts.id,
            first: first_sequence().max(info.state.last_seq.saturating_add(lead)),
            boot: match may_lack_grants {
                true => LOST_RUN,
                // A cluster may place the stream on any server.
                false => facts.boot.filter(|_| !facts.clustered).unwrap_or(0),
            },
            inherits,
        };
        let settings = &self.cluster.settings;
        let history = (settings.wanted_history).or(facts.label.map(|label| label.history));
        let label = Label::new(history.unwrap_or_default(), Some(birth));
        creation::create_beside(&facts, &self.own_stream, label, settings.shape, until).await?;
        self.open_own(until).await
    }

    fn in_the_way(&self) -> Error {
        let name = &self.own_stream.name;
        let message = format!("the stream {name} is not this bucket's: remove it");
        Error::new(ErrorKind::Unsupported, message)
    }

    /// Moves the scopes out of the stock bucket, if they are there. While that cannot be done, the
    /// bucket stays in format 1 and goes on working.
    pub(crate) async fn convert(&self, occasion: conversion::Occasion) -> Attempt<()> {
        let _turn = self.converting.lock().await;
        let until = || self.cluster.deadline();
        let is_wanted = occasion == conversion::Occasion::Asked || !self.stays_in_place();
        let is_possible = self.cluster.settings.may_configure() && self.own().is_none();
        if !(is_wanted && is_possible && matches!(self.find(until()).await?, Found::InPlace)) {
            return Ok(());
        }
        let converted = async {
            let (own, birth) = match self.open_own(until()).await {
                Err(Fault::NoBucket) => self.create_own(true, until()).await?,
                opened => opened?,
            };
            if !birth.inherits || birth.bucket != self.cluster.facts().id {
                return Err(self.in_the_way().into());
            }
            conversion::run(&self.cluster, &own, birth, occasion).await?;
            self.take_up(own, birth, until()).await.map(drop)
        };
        match converted.await.map_err(Error::from) {
            Err(error) if error.is_transient() => Err(error.into()),
            Err(error) => {
                let error = error.context("cannot convert the bucket to format 2");
                tracing::warn!(target: "kv_nats", %error);
                *self.obstacle.lock() = Some(error.clone());
                self.stays_in_place().then_some(()).ok_or(error.into())
            }
            Ok(()) => {
                *self.obstacle.lock() = None;
                Ok(())
            }
        }
    }

    /// Makes sure that what a stream has just answered came from the one that was opened. A request
    /// can outlast a restart.
    pub(crate) async fn confirm(&self, shard: &Shard, until: Instant) -> Attempt<()> {
        match self.own().filter(|_| shard.stream.part == Part::Scopes) {
            Some(own) => own.check(until).await,
            None => shard.keep_current(until).await,
        }
    }

    /// Brings [`Self::disruptions`] up to date with what this handle has seen, and tells the others.
    pub(crate) async fn note_restart(&self, until: Instant) -> Attempt<()> {
        let Some(own) = self.own() else { return Ok(()) };
        own.check(until).await?;
        own.shard.note_restart(false, until).await?;
        // No caller's request rests on this, and it is tried again.
        if let Err(error) = own.shard.report_step(until).await.map_err(Error::from) {
            tracing::debug!(target: "kv_nats", %error, "cannot store a jump of the clock");
        }
        Ok(())
    }

    pub(crate) fn disruptions(&self, part: Part) -> Vec<Disruption> {
        let own = self.own();
        let holder = own.filter(|_| part == Part::Scopes);
        let loss = holder.map_or(&self.cluster, |own| &own.shard).loss();
        let restarts = self.shards().filter_map(|it| it.restarts.latest());
        let of_locks = own.map_or(&self.cluster, |own| &own.shard);
        let steps = of_locks.clock.steps.disruptions();
        loss.into_iter().chain(restarts).chain(steps).collect()
    }

    pub(crate) async fn destroy(&self) -> Attempt<()> {
        self.cluster.check_writable()?;
        self.own_stream.delete(self.cluster.deadline()).await?;
        self.cluster.stream.delete(self.cluster.deadline()).await
    }
}

impl Own {
    async fn check(&self, until: Instant) -> Attempt<()> {
        self.shard.keep_current(until).await?;
        if (self.inheritance.as_ref()).is_some_and(|it| it.was_lost(&self.shard)) {
            let message = "NATS has lost the bucket's conversion to format 2: open the store again";
            return Err(Error::new(ErrorKind::Corrupt, message).into());
        }
        Ok(())
    }
}
