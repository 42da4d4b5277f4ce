use crate::limits::{check_key, check_prefix};
use crate::{EventKind, Result, Scope, ScopeKind, ScopeSet};

/// Which events a watch reports: some scopes, a key or prefix in them, and some kinds of event.
///
/// ```
/// use kv_core::{EventKind, Filter, ScopeKind};
///
/// let filter = Filter::new(ScopeKind::Workflow).prefix("config.").kinds([EventKind::Updated]);
/// assert!(filter.matches_key("config.retries"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Filter {
    scopes: ScopeSet,
    keys: Keys,
    kinds: [bool; EventKind::ALL.len()],
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Keys {
    Prefix(String),
    Exact(String),
}

impl Filter {
    /// Every event in the given scopes.
    pub fn new(scopes: impl Into<ScopeSet>) -> Self {
        Self {
            scopes: scopes.into(),
            keys: Keys::Prefix(String::new()),
            kinds: EventKind::ALL.map(|_| true),
        }
    }

    /// Every event in [`ScopeSet::all`].
    pub fn all() -> Self {
        Self::new(ScopeSet::all())
    }

    /// Only keys that start with `prefix`, in place of any earlier key or prefix.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.keys = Keys::Prefix(prefix.into());
        self
    }

    /// Only this key, in place of any earlier key or prefix.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys = Keys::Exact(key.into());
        self
    }

    /// Only these kinds of event.
    pub fn kinds(mut self, kinds: impl IntoIterator<Item = EventKind>) -> Self {
        self.kinds.fill(false);
        for kind in kinds {
            self.kinds[kind as usize] = true;
        }
        self
    }

    /// The scopes.
    pub fn scopes(&self) -> &ScopeSet {
        &self.scopes
    }

    /// What every matching key starts with: the prefix, or the one key.
    pub fn key_prefix(&self) -> &str {
        let (Keys::Prefix(text) | Keys::Exact(text)) = &self.keys;
        text
    }

    /// The one key that matches, if the filter names one.
    pub fn exact_key(&self) -> Option<&str> {
        match &self.keys {
            Keys::Exact(key) => Some(key),
            Keys::Prefix(_) => None,
        }
    }

    /// Whether `key` matches, in whichever scope.
    pub fn matches_key(&self, key: &str) -> bool {
        match &self.keys {
            Keys::Prefix(prefix) => key.starts_with(prefix),
            Keys::Exact(exact) => key == exact,
        }
    }

    /// Whether events of this kind match, for whichever key.
    pub fn matches_kind(&self, kind: EventKind) -> bool {
        self.kinds[kind as usize]
    }

    /// Whether an event matches.
    pub fn matches(&self, scope: &Scope, key: &str, kind: EventKind) -> bool {
        self.matches_kind(kind) && self.matches_key(key) && self.scopes.contains(scope)
    }

    /// Checks the limits, and names the instance scope.
    pub(crate) fn resolve(mut self, own_instance: &Scope) -> Result<Self> {
        match &self.keys {
            Keys::Prefix(prefix) => check_prefix(prefix)?,
            Keys::Exact(key) => check_key(key)?,
        }
        self.scopes = self.scopes.resolve(own_instance);
        Ok(self)
    }
}

impl From<Scope> for Filter {
    fn from(scope: Scope) -> Self {
        Self::new(scope)
    }
}

impl From<ScopeKind> for Filter {
    fn from(kind: ScopeKind) -> Self {
        Self::new(kind)
    }
}

impl From<ScopeSet> for Filter {
    fn from(scopes: ScopeSet) -> Self {
        Self::new(scopes)
    }
}
