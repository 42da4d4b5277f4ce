//! What a handle knows of a shard, against which each reply is checked.

use crate::attach::Attached;
use crate::format::{Lineage, State};
use kv_core::backend::{Cause, ClockJump, Disruption, StepWatch};
use kv_core::{StoreId, Timestamp};
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Bond {
    pub(crate) known: Known,
    /// Each of the lineage's mishaps, dated once.
    disruptions: Vec<Disruption>,
    steps: StepWatch,
    /// The lineage's last step when the handle last noticed one.
    noticed_after: u64,
}

/// The shard as the handle knew it when a request left.
#[derive(Clone, Default)]
pub(crate) struct Known {
    /// `None` until the handle has attached.
    pub(crate) epoch: Option<StoreId>,
    pub(crate) mark: u64,
    pub(crate) lineage: Arc<Lineage>,
    /// Whether the shard holds that lineage, in the present format.
    pub(crate) is_stored: bool,
    /// The highest revision that the shard is known to have reached.
    pub(crate) reached: u64,
    /// The highest that the handle ever saw, lost ones too.
    pub(crate) highest: u64,
}

/// A jump of the server's clock that the handle noticed, and the lineage does not hold yet.
#[derive(Clone, Copy)]
pub(crate) struct UnreportedStep {
    pub(crate) jump: ClockJump,
    /// The lineage's last step by then. If it has another now, someone else has reported this one.
    pub(crate) after: u64,
}

/// How a shard can fall behind what a handle knows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    Bucket,
    Writes,
}

impl Known {
    pub(crate) fn describes(&self, state: &State) -> bool {
        self.epoch == Some(state.head.epoch()) && self.mark == state.mark
    }

    pub(crate) fn loss(&self, state: Option<&State>) -> Option<Loss> {
        let epoch = self.epoch?;
        match state.filter(|state| state.head.epoch() == epoch) {
            None => Some(Loss::Bucket),
            Some(state) => (state.issued < self.reached).then_some(Loss::Writes),
        }
    }

    /// Others may have written since the server changed, and so hidden a loss from [`Self::loss`].
    pub(crate) fn lost_writes_in(&self, lineage: &Lineage) -> bool {
        lineage.changed_at != self.lineage.changed_at && lineage.kept < self.reached
    }
}

impl Bond {
    /// Takes the server's time from the reply to a request that left at the uptime `sent`.
    pub(crate) fn hear(&mut self, sent: Duration, now: Timestamp) {
        if self.steps.hear(sent, now) {
            self.noticed_after = self.known.lineage.stepped_at;
        }
    }

    pub(crate) fn unreported(&self) -> Option<UnreportedStep> {
        let after = self.noticed_after;
        (self.steps.unreported()).map(|jump| UnreportedStep { jump, after })
    }

    pub(crate) fn mark_reported(&mut self, step: UnreportedStep) {
        self.steps.mark_reported(step.jump);
    }

    /// Notes a revision of the shard that `asked` describes.
    pub(crate) fn saw(&mut self, asked: &Known, revision: u64) {
        let known = &mut self.known;
        known.highest = known.highest.max(revision);
        if (known.epoch, known.mark) == (asked.epoch, asked.mark) {
            known.reached = known.reached.max(revision);
        }
    }

    pub(crate) fn adopt(&mut self, attached: &Attached) {
        let Attached { now, state, .. } = attached;
        let dated = self.known.lineage.mishaps.iter().zip(&self.disruptions);
        let date = |mishap: &(Cause, Timestamp)| {
            let earlier = dated.clone().find(|(known, _)| *known == mishap);
            let age = now.saturating_duration_since(mishap.1);
            earlier.map_or_else(|| Disruption::new(mishap.0, age), |(_, it)| *it)
        };
        self.disruptions = attached.lineage.mishaps.iter().map(date).collect();
        self.known = Known {
            epoch: Some(state.head.epoch()),
            mark: state.mark,
            lineage: attached.lineage.clone(),
            is_stored: attached.is_stored,
            reached: state.issued,
            highest: self.known.highest.max(state.issued),
        };
    }

    pub(crate) fn disruptions(&self) -> Vec<Disruption> {
        let unreported = self.steps.unreported().map(|jump| jump.disruption);
        self.disruptions.iter().copied().chain(unreported).collect()
    }
}
