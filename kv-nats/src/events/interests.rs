//! Which keys this handle's watches cover. Only their messages are turned into events.

use super::survey::{Survey, patterns};
use crate::streams::Part;
use kv_core::{Filter, Scope, ScopeKind};
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::Arc;

/// One watch's keys.
pub(super) struct Interest {
    pub(super) filter: Filter,
    surveys: [Survey; 2],
}

impl Interest {
    pub(super) fn covers(&self, part: Part) -> bool {
        !patterns(&self.filter, part).is_empty()
    }

    pub(super) fn survey(&self, part: Part) -> &Survey {
        &self.surveys[part as usize]
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Audience {
    Kind(ScopeKind),
    Scope(Scope),
}

#[derive(Default, Clone)]
pub(super) struct Interests(Arc<RwLock<HashMap<Audience, Vec<Arc<Interest>>>>>);

/// Keeps an interest registered until it is dropped.
pub(super) struct Registration {
    interests: Interests,
    pub(super) interest: Arc<Interest>,
}

impl Interests {
    pub(super) fn register(&self, filter: Filter) -> Registration {
        let surveys = Default::default();
        let interest = Arc::new(Interest { filter, surveys });
        let mut all = self.0.write();
        for audience in audiences(&interest.filter) {
            all.entry(audience).or_default().push(interest.clone());
        }
        Registration {
            interests: self.clone(),
            interest,
        }
    }

    /// The first answer that `ask` gives for an interest that covers the key.
    pub(super) fn find<T>(
        &self,
        scope: &Scope,
        key: &str,
        ask: impl Fn(&Interest) -> Option<T>,
    ) -> Option<T> {
        let all = self.0.read();
        let audiences = [Audience::Kind(scope.kind()), Audience::Scope(scope.clone())];
        let interests = audiences.iter().filter_map(|it| all.get(it)).flatten();
        let mut covering = interests.filter(|interest| interest.filter.matches_key(key));
        covering.find_map(|interest| ask(interest))
    }

    pub(super) fn cover(&self, scope: &Scope, key: &str) -> bool {
        self.find(scope, key, |_| Some(())).is_some()
    }

    pub(super) fn survey_again(&self, part: Part) {
        for interest in self.0.read().values().flatten() {
            interest.survey(part).take_again();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }
}

fn audiences(filter: &Filter) -> impl Iterator<Item = Audience> + '_ {
    let kinds = filter.scopes().kinds().map(Audience::Kind);
    kinds.chain(filter.scopes().scopes().cloned().map(Audience::Scope))
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut all = self.interests.0.write();
        for audience in audiences(&self.interest.filter) {
            if let Some(interests) = all.get_mut(&audience) {
                interests.retain(|interest| !Arc::ptr_eq(interest, &self.interest));
                if interests.is_empty() {
                    all.remove(&audience);
                }
            }
        }
    }
}
