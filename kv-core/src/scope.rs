use crate::limits::{MAX_ID_BYTES, check_size};
use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

/// Who shares a [`Scope`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ScopeKind {
    /// The steps of one run, on whichever machine.
    Execution,
    /// Every run of one workflow.
    Workflow,
    /// Everything on one node.
    Instance,
    /// Everyone who opens the bucket.
    Cluster,
    /// A layer on top of the store, such as locks.
    Namespace,
}

impl ScopeKind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Execution,
        Self::Workflow,
        Self::Instance,
        Self::Cluster,
        Self::Namespace,
    ];

    /// The kind's name, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Execution => "execution",
            Self::Workflow => "workflow",
            Self::Instance => "instance",
            Self::Cluster => "cluster",
            Self::Namespace => "namespace",
        }
    }

    /// The first byte of [`Scope::encoded`] for every scope of this kind: a lower-case letter.
    pub fn tag(self) -> u8 {
        match self {
            Self::Execution => b'e',
            Self::Workflow => b'w',
            Self::Instance => b'i',
            Self::Cluster => b'c',
            Self::Namespace => b'n',
        }
    }

    pub(crate) fn from_tag(tag: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.tag() == tag)
    }
}

impl FromStr for ScopeKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let named = |kind: &Self| kind.as_str().eq_ignore_ascii_case(name);
        Self::ALL.iter().copied().find(named).ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a kind of scope: use execution:ID, workflow:ID, instance, \
                 instance:ID, cluster or namespace:NAME",
                crate::quote(name)
            ))
        })
    }
}

impl fmt::Display for ScopeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A key space within a bucket. The same key in two scopes names two entries.
///
/// An id is any text that is not blank, up to 256 bytes. The text forms are `execution:ID`,
/// `workflow:ID`, `instance`, `instance:ID`, `cluster` and `namespace:NAME`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope(Arc<Parts>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Parts {
    kind: ScopeKind,
    id: Option<Box<str>>,
    encoded: Box<[u8]>,
}

impl Scope {
    /// The scope of one run.
    pub fn execution(id: impl AsRef<str>) -> Result<Self> {
        Self::new(ScopeKind::Execution, id)
    }

    /// The scope of every run of one workflow.
    pub fn workflow(id: impl AsRef<str>) -> Result<Self> {
        Self::new(ScopeKind::Workflow, id)
    }

    /// The scope of this node, whose id the store fills in from
    /// [`Options::instance`](crate::Options::instance).
    pub fn instance() -> Self {
        Self::build(ScopeKind::Instance, None)
    }

    /// The scope of the node with the given id.
    pub fn instance_named(id: impl AsRef<str>) -> Result<Self> {
        Self::new(ScopeKind::Instance, id)
    }

    /// The bucket's plain key space.
    pub fn cluster() -> Self {
        static CLUSTER: LazyLock<Scope> = LazyLock::new(|| Scope::build(ScopeKind::Cluster, None));
        CLUSTER.clone()
    }

    /// A scope for a layer on top of the store. [`ScopeSet::all`](crate::ScopeSet::all) leaves it
    /// out. Names that start with `kv.` are reserved for this family of crates.
    pub fn namespace(name: impl AsRef<str>) -> Result<Self> {
        Self::new(ScopeKind::Namespace, name)
    }

    /// The scope of the given kind and id. The cluster scope has no id, and is refused.
    pub fn new(kind: ScopeKind, id: impl AsRef<str>) -> Result<Self> {
        let id = id.as_ref();
        if kind == ScopeKind::Cluster {
            return Err(Error::invalid("the cluster scope takes no id"));
        }
        check_size("scope id", id.len(), MAX_ID_BYTES)?;
        if id.trim().is_empty() {
            return Err(Error::invalid(format!(
                "the {kind} scope needs an id that is not blank, as in {kind}:ID"
            )));
        }
        Ok(Self::build(kind, Some(id)))
    }

    /// For an id of our own, which needs no check.
    pub(crate) fn of_valid(kind: ScopeKind, id: &'static str) -> Self {
        Self::build(kind, Some(id))
    }

    fn build(kind: ScopeKind, id: Option<&str>) -> Self {
        let encoded = match id {
            Some(id) => [&[kind.tag(), (id.len() - 1) as u8], id.as_bytes()].concat(),
            None => vec![kind.tag()],
        };
        Self(Arc::new(Parts {
            kind,
            id: id.map(Box::from),
            encoded: encoded.into(),
        }))
    }

    /// Who shares the scope.
    pub fn kind(&self) -> ScopeKind {
        self.0.kind
    }

    /// The id. Only [`Self::cluster`] and [`Self::instance`] have none, and the store names the
    /// latter before a backend, a listing or an event sees it.
    pub fn id(&self) -> Option<&str> {
        self.0.id.as_deref()
    }

    /// A stable form for backends to store: the kind's [tag](ScopeKind::tag) and then, but for the
    /// cluster scope, one byte with the id's length less one, and the id.
    ///
    /// No scope's form starts another's, so the form followed by a key is a unique address, and
    /// addresses sort by key within a scope.
    #[inline]
    pub fn encoded(&self) -> &[u8] {
        &self.0.encoded
    }

    /// Splits an address into its [encoded](Self::encoded) scope and its key, or gives `None` if it
    /// is malformed.
    pub fn split_address(address: &[u8]) -> Option<(Self, &str)> {
        let (&tag, rest) = address.split_first()?;
        let (scope, key) = match ScopeKind::from_tag(tag)? {
            ScopeKind::Cluster => (Self::cluster(), rest),
            kind => {
                let (&length, rest) = rest.split_first()?;
                let (id, key) = rest.split_at_checked(usize::from(length) + 1)?;
                (Self::new(kind, str::from_utf8(id).ok()?).ok()?, key)
            }
        };
        Some((scope, str::from_utf8(key).ok()?))
    }

    /// This scope, or `own` if this is the unnamed instance scope.
    pub(crate) fn resolve(self, own: &Self) -> Self {
        match (self.kind(), self.id()) {
            (ScopeKind::Instance, None) => own.clone(),
            _ => self,
        }
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            Some((kind, id)) => Self::new(kind.parse()?, id),
            None => match text.parse()? {
                ScopeKind::Cluster => Ok(Self::cluster()),
                ScopeKind::Instance => Ok(Self::instance()),
                kind => Self::new(kind, ""),
            },
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id() {
            Some(id) => write!(f, "{}:{id}", self.kind()),
            None => self.kind().fmt(f),
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scope({:?})", self.to_string())
    }
}

crate::serde_text::serde_as_text!(Scope);
