//! Journals when a deployment that has given up durability can have lost writes.

use anyhow::Result;

use crate::deployment::Deployment;
use crate::history::{Journal, Period, Record};
use crate::{Fault, Moment, Target};

pub(crate) struct Losses<'a> {
    target: Target,
    deployment: &'a Deployment,
    journal: &'a Journal,
    /// Every write that had returned by then is on the disk.
    kept: Moment,
}

impl<'a> Losses<'a> {
    pub(crate) fn new(target: Target, deployment: &'a Deployment, journal: &'a Journal) -> Self {
        let kept = Moment::now();
        Self {
            target,
            deployment,
            journal,
            kept,
        }
    }

    /// Has the store keep what it has so far, so that the next fault excuses as little as can be.
    pub(crate) fn keep_all(&mut self) -> Result<()> {
        let began = Moment::now();
        if let (Target::RedisStock, Deployment::Redis(server, _)) = (self.target, self.deployment) {
            server.command(&["SAVE"])?;
            self.kept = began;
        }
        Ok(())
    }

    /// Call it once the fault is healed.
    pub(crate) fn note(&mut self, fault: Fault) -> Result<()> {
        if self.target.may_lose_writes_to(fault) {
            let (from, until) = (self.kept, Moment::now());
            self.journal.record(&Record::Lost(Period { from, until }))?;
            self.kept = until;
        }
        Ok(())
    }
}
