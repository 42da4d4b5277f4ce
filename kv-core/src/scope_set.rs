use crate::{Scope, ScopeKind};
use std::collections::BTreeSet;

/// The scopes that a watch or a listing covers: single ones, whole kinds, or both.
///
/// A [`Scope`], a [`ScopeKind`] and an iterator of scopes each convert into one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ScopeSet {
    kinds: BTreeSet<ScopeKind>,
    /// Never holds a scope that `kinds` covers, so that nothing is listed or routed twice.
    scopes: BTreeSet<Scope>,
}

impl ScopeSet {
    /// Every scope but the namespaces. Add those with `.with_kind(ScopeKind::Namespace)`.
    pub fn all() -> Self {
        let kinds = ScopeKind::ALL.iter().copied();
        Self {
            kinds: kinds.filter(|kind| *kind != ScopeKind::Namespace).collect(),
            scopes: BTreeSet::new(),
        }
    }

    fn empty() -> Self {
        Self {
            kinds: BTreeSet::new(),
            scopes: BTreeSet::new(),
        }
    }

    /// Adds one scope.
    #[must_use]
    pub fn with_scope(mut self, scope: Scope) -> Self {
        if !self.kinds.contains(&scope.kind()) {
            self.scopes.insert(scope);
        }
        self
    }

    /// Adds every scope of a kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ScopeKind) -> Self {
        self.kinds.insert(kind);
        self.scopes.retain(|scope| scope.kind() != kind);
        self
    }

    /// Whether the set covers `scope`.
    pub fn contains(&self, scope: &Scope) -> bool {
        self.kinds.contains(&scope.kind()) || self.scopes.contains(scope)
    }

    /// The kinds that are covered whole.
    pub fn kinds(&self) -> impl ExactSizeIterator<Item = ScopeKind> + '_ {
        self.kinds.iter().copied()
    }

    /// The single scopes, none of which is of one of [`Self::kinds`].
    pub fn scopes(&self) -> impl ExactSizeIterator<Item = &Scope> {
        self.scopes.iter()
    }

    pub(crate) fn resolve(self, own_instance: &Scope) -> Self {
        let scopes = self.scopes.into_iter();
        Self {
            kinds: self.kinds,
            scopes: scopes.map(|scope| scope.resolve(own_instance)).collect(),
        }
    }
}

impl From<Scope> for ScopeSet {
    fn from(scope: Scope) -> Self {
        Self::empty().with_scope(scope)
    }
}

impl From<ScopeKind> for ScopeSet {
    fn from(kind: ScopeKind) -> Self {
        Self::empty().with_kind(kind)
    }
}

impl FromIterator<Scope> for ScopeSet {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        scopes.into_iter().fold(Self::empty(), Self::with_scope)
    }
}
