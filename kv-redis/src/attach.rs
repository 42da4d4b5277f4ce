//! Finds or creates a shard, and learns what has become of it since the handle last looked.

use crate::Durability;
use crate::bond::{Loss, UnreportedStep};
use crate::format::{Keys, Lineage, State, damaged};
use crate::net::{Effort, Link, Request};
use crate::scripts::ATTACH;
use crate::shard::{Settings, Shard};
use kv_core::backend::uptime;
use kv_core::{Access, Error, ErrorKind, Result, StoreId, Timestamp};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

/// Why a shard is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A missing shard stays missing.
    Look,
    /// A missing shard is created, if the handle may do that.
    Use,
    /// Also, the shard must hold its lineage in the present format.
    Write,
    /// Like `Write`, and the shard takes the handle's bounds on history.
    SetBounds,
}

/// What `attach.lua` found.
pub(crate) struct Attached {
    sent: Duration,
    pub(crate) now: Timestamp,
    pub(crate) state: State,
    pub(crate) lineage: Arc<Lineage>,
    pub(crate) is_new: bool,
    pub(crate) is_stored: bool,
}

/// What to tell `attach.lua`.
#[derive(Clone, Copy)]
pub(crate) struct Attaching {
    purpose: Purpose,
    creates: bool,
    /// What was lost, as the script names it, and the highest revision that went with it.
    lost: (&'static str, u64),
    step: Option<UnreportedStep>,
}

impl Attaching {
    /// For a handle that is being opened.
    pub(crate) fn first(access: Access) -> Self {
        Self {
            purpose: Purpose::Use,
            creates: access == Access::Create,
            lost: ("", 0),
            step: None,
        }
    }

    /// Gives `None` if the shard is missing.
    pub(crate) async fn send(
        self,
        link: &Link,
        keys: &Keys,
        settings: &Settings,
        mut effort: Effort,
    ) -> Result<Option<Attached>> {
        let updates = match (settings.access, self.purpose) {
            (Access::ReadOnly, _) => "unless-converting",
            (_, Purpose::Look | Purpose::Use) => "if-allowed",
            (_, Purpose::Write | Purpose::SetBounds) => "always",
        };
        let step = (self.step).map_or((0, 0), |it| (it.after, it.jump.length.as_micros() as u64));
        let (history, epoch) = (*settings.history.lock(), StoreId::random().get());
        // All is text, because a server that lacks scripts, such as a sentinel, echoes the
        // arguments in its error, and the driver drops the connection if that is not UTF-8.
        let mut command = ATTACH.command(keys.all(), 13, 0);
        command.arg((self.creates, updates, settings.durability.to_string()));
        command.arg(self.lost).arg(step);
        command.arg(self.purpose == Purpose::SetBounds);
        command.arg((history.events(), history.bytes(), settings.shards));
        command.arg((epoch & 0xFFFF_FFFF, epoch >> 32));

        let (request, sent) = (Request::script(&ATTACH, command), uptime());
        let mut reply = link.call(&request, None, &mut effort).await?.list()?;
        let now = Timestamp::from_micros(reply.parse()?);
        let Some(state) = reply.optional()?.as_deref().map(State::read).transpose()? else {
            return Ok(None);
        };
        let lineage = Lineage::read(&reply.bytes()?);
        Ok(Some(Attached {
            sent,
            now,
            state,
            lineage: Arc::new(lineage.ok_or_else(|| damaged("the bucket's lineage"))?),
            is_new: reply.parse()?,
            is_stored: reply.parse()?,
        }))
    }
}

impl Shard {
    /// Learns the shard's epoch and lineage, and the store's id with them. Gives `None` if the
    /// bucket is missing.
    pub(crate) async fn attach(
        &self,
        purpose: Purpose,
        effort: Effort,
    ) -> Result<Option<Attached>> {
        // Only the first shard says whether the bucket exists. It need not be asked about one that
        // is known and sound, so that a node of a Cluster can fail without the others.
        let Some(first) = &self.first else {
            let may_create = self.settings.access == Access::Create;
            return self.attach_alone(purpose, may_create, effort).await;
        };
        let epoch = self.known().epoch;
        let found = self.attach_alone(purpose, false, effort).await?;
        if found
            .as_ref()
            .is_some_and(|it| epoch.is_none_or(|epoch| epoch == it.state.head.epoch()))
        {
            return Ok(found);
        }
        match Box::pin(first.attach(purpose, effort)).await? {
            Some(_) if found.is_none() => self.attach_alone(purpose, true, effort).await,
            _ => Ok(found),
        }
    }

    /// Like [`Self::attach`], for a caller that cannot do without the bucket.
    pub(crate) async fn require(&self, purpose: Purpose, effort: Effort) -> Result<Attached> {
        let attached = self.attach(purpose, effort).await?;
        attached.ok_or_else(|| self.settings.not_found())
    }

    /// It runs as a task, since a caller that stopped polling would keep all others from attaching.
    async fn attach_alone(
        &self,
        purpose: Purpose,
        may_create: bool,
        effort: Effort,
    ) -> Result<Option<Attached>> {
        let closing = || Error::new(ErrorKind::Unavailable, "the store is shutting down");
        let shard = self.this.upgrade().ok_or_else(closing)?;
        let attaching = async move { shard.attach_in_turn(purpose, may_create, effort).await };
        let task = AbortOnDropHandle::new(tokio::spawn(attaching));
        task.await.map_err(|_| closing())?
    }

    async fn attach_in_turn(
        &self,
        purpose: Purpose,
        may_create: bool,
        effort: Effort,
    ) -> Result<Option<Attached>> {
        let busy = |_| Error::new(ErrorKind::Unavailable, "Redis did not answer in time");
        let waiting = tokio::time::timeout_at(effort.deadline, self.attaching.lock());
        let _alone = waiting.await.map_err(busy)?;
        self.settings.check_sound()?;
        let (known, step) = {
            let bond = self.bond.lock();
            (bond.known.clone(), bond.unreported())
        };
        let creates = may_create && purpose != Purpose::Look;
        let mut attaching = Attaching {
            purpose,
            creates: creates && known.epoch.is_none(),
            lost: ("", 0),
            step,
        };
        let send = |it: Attaching| it.send(&self.link, &self.keys, &self.settings, effort);
        let mut found = send(attaching).await?;

        let hides_loss = found
            .as_ref()
            .is_some_and(|it| known.lost_writes_in(&it.lineage));
        let loss = known.loss(found.as_ref().map(|it| &it.state));
        if let Some(loss) = loss.or(hides_loss.then_some(Loss::Writes)) {
            (found.iter()).try_for_each(|it| self.check(&it.state))?;
            self.suffer(loss)?;
            let is_explained = |it: &Attached| it.lineage.changed_at != known.lineage.changed_at;
            let lost = match loss {
                Loss::Bucket => "bucket",
                Loss::Writes if found.as_ref().is_some_and(is_explained) => "revisions",
                Loss::Writes => "writes",
            };
            (attaching.creates, attaching.lost) = (creates, (lost, known.highest));
            found = send(attaching).await?;
        }
        let Some(attached) = found else {
            return Ok(None);
        };
        // In this order, so that the step is never missing from the disruptions.
        self.adopt(&attached)?;
        if let Some(step) = step {
            self.bond.lock().mark_reported(step);
        }
        Ok(Some(attached))
    }

    pub(crate) fn adopt(&self, attached: &Attached) -> Result<()> {
        self.check(&attached.state)?;
        self.sweeper.set_clock(attached.now);
        let mut bond = self.bond.lock();
        bond.hear(attached.sent, attached.now);
        bond.adopt(attached);
        Ok(())
    }

    /// Under full durability, going on would repeat counts and undo what callers were promised.
    pub(crate) fn suffer(&self, loss: Loss) -> Result<()> {
        let Settings { bucket, .. } = &*self.settings;
        let what = match loss {
            Loss::Bucket => "has vanished from Redis, as by a flush or a destroy",
            Loss::Writes => "has gone back to an earlier state, as by a restore",
        };
        if self.settings.durability == Durability::Full {
            let message = format!("the bucket {bucket} {what}: open it again to go on from there");
            let failure = Error::new(ErrorKind::Corrupt, message);
            return Err(self.settings.failure.get_or_init(|| failure).clone());
        }
        if !self.settings.has_warned.swap(true, Relaxed) {
            tracing::warn!(target: "kv_redis", "the bucket {bucket} {what}; going on from there");
        }
        Ok(())
    }
}
