//! Notices promotions of a replica, asked for or not, and journals when they can have lost writes.

use anyhow::Result;

use crate::Moment;
use crate::deployment::Deployment;
use crate::history::{Journal, Period, Record};

pub(crate) struct Failovers<'a> {
    deployment: &'a Deployment,
    journal: &'a Journal,
    bucket: &'a str,
    promotions: usize,
    /// Every write that had returned by then is on the replica.
    replicated: Moment,
}

impl<'a> Failovers<'a> {
    pub(crate) fn watch(
        deployment: &'a Deployment,
        journal: &'a Journal,
        bucket: &'a str,
    ) -> Result<Self> {
        Ok(Self {
            deployment,
            journal,
            bucket,
            promotions: deployment.promotions()?,
            replicated: Moment::now(),
        })
    }

    /// Waits until the servers are fit for the next fault, with one primary and no write at risk.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let mut promotions = self.promotions;
        let began = loop {
            let (began, before) = (Moment::now(), promotions);
            self.deployment.settle(self.bucket)?;
            promotions = self.deployment.promotions()?;
            if promotions == before {
                break began;
            }
        };
        if promotions > self.promotions {
            self.journal.record(&Record::FailedOver(Period {
                from: self.replicated,
                until: Moment::now(),
            }))?;
        }
        (self.promotions, self.replicated) = (promotions, began);
        Ok(())
    }
}
