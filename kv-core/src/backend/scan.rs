use crate::{Error, Item, Result, Scope, ScopeKind};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use std::ops::Range;

/// Whether a scan must fetch values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Values are thrown away, so they may be left empty.
    Keys,
    /// Values are wanted.
    Values,
}

/// The order of the keys within a scope.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Direction {
    /// Byte order.
    #[default]
    Forward,
    /// Its reverse.
    Reverse,
}

/// What to list: the keys that have a prefix, in one scope or in every scope of one kind.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Scan {
    kind: ScopeKind,
    scope: Option<Scope>,
    prefix: String,
    detail: Detail,
    after: Option<String>,
    limit: Option<usize>,
    direction: Direction,
}

impl Scan {
    /// The keys of `scope` that start with `prefix`.
    pub fn of_scope(scope: Scope, prefix: impl Into<String>, detail: Detail) -> Self {
        Self {
            scope: Some(scope.clone()),
            ..Self::of_kind(scope.kind(), prefix, detail)
        }
    }

    /// The keys that start with `prefix`, in every scope of `kind`.
    pub fn of_kind(kind: ScopeKind, prefix: impl Into<String>, detail: Detail) -> Self {
        Self {
            kind,
            scope: (kind == ScopeKind::Cluster).then(Scope::cluster),
            prefix: prefix.into(),
            detail,
            after: None,
            limit: None,
            direction: Direction::Forward,
        }
    }

    /// Sets [`Self::after`].
    pub fn with_after(self, after: Option<String>) -> Self {
        Self { after, ..self }
    }

    /// Sets [`Self::limit`].
    pub fn with_limit(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }

    /// Sets [`Self::direction`].
    pub fn with_direction(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    /// In each scope, only the keys that come after this one in the scan's direction are wanted.
    /// It need not exist, nor have the prefix.
    pub fn after(&self) -> Option<&str> {
        self.after.as_deref()
    }

    /// How many items will be read at most, so that a page need not be larger. The store ends the
    /// listing there.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// The order within each scope.
    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// Whether a key is wanted, in whichever scope.
    pub fn matches_key(&self, key: &str) -> bool {
        let follows = |after| match self.direction {
            Direction::Forward => key > after,
            Direction::Reverse => key < after,
        };
        key.starts_with(&self.prefix) && self.after().is_none_or(follows)
    }

    /// The kind of the scope or scopes.
    pub fn kind(&self) -> ScopeKind {
        self.kind
    }

    /// The one scope, or `None` for the whole kind.
    pub fn scope(&self) -> Option<&Scope> {
        self.scope.as_ref()
    }

    /// What the keys start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether values are wanted.
    pub fn detail(&self) -> Detail {
        self.detail
    }

    /// The range of the wanted addresses: [`Scope::encoded`], then the key. For a whole kind, it
    /// also holds those whose key does not [match](Self::matches_key). Its start is never past
    /// its end.
    pub fn addresses(&self) -> Range<Vec<u8>> {
        match &self.scope {
            Some(scope) => self.addresses_in(scope),
            None => vec![self.kind.tag()]..vec![self.kind.tag() + 1],
        }
    }

    /// The range that holds exactly the wanted addresses of one scope.
    pub fn addresses_in(&self, scope: &Scope) -> Range<Vec<u8>> {
        let address = |key: &str, tail: &[u8]| [scope.encoded(), key.as_bytes(), tail].concat();
        // No UTF-8 text holds the byte 0xFF.
        let (start, end) = (address(&self.prefix, &[]), address(&self.prefix, &[0xFF]));
        match (self.after(), self.direction) {
            (None, _) => start..end,
            (Some(after), Direction::Forward) => {
                address(after, &[0]).clamp(start, end.clone())..end
            }
            (Some(after), Direction::Reverse) => {
                start.clone()..address(after, &[]).clamp(start, end)
            }
        }
    }

    /// Splits one of the [addresses](Self::addresses) into its scope and key, or gives `None` if
    /// it is malformed. Within one scope it does not allocate.
    pub fn split<'a>(&self, address: &'a [u8]) -> Option<(Scope, &'a str)> {
        let Some(scope) = &self.scope else {
            return Scope::split_address(address);
        };
        let key = address.strip_prefix(scope.encoded())?;
        Some((scope.clone(), str::from_utf8(key).ok()?))
    }
}

/// One page of a listing, for [`paged`].
#[derive(Debug)]
pub struct Page<Token> {
    items: Vec<Item>,
    next: Option<Token>,
}

impl<Token> Page<Token> {
    /// `next` says where the next page starts, and is `None` on the last. Any page may be empty.
    pub fn new(items: Vec<Item>, next: Option<Token>) -> Self {
        Self { items, next }
    }
}

/// A listing that calls `fetch` for one page at a time, starting with `first`.
pub fn paged<Token, Fetch, Fetching>(
    first: Token,
    mut fetch: Fetch,
) -> BoxStream<'static, Result<Item>>
where
    Token: Send + 'static,
    Fetch: FnMut(Token) -> Fetching + Send + 'static,
    Fetching: Future<Output = Result<Page<Token>>> + Send + 'static,
{
    let pages = stream::try_unfold(Some(first), move |token| {
        let fetching = token.map(&mut fetch);
        async move {
            let Some(fetching) = fetching else {
                return Ok::<_, Error>(None);
            };
            let page = fetching.await?;
            tokio::task::coop::consume_budget().await;
            Ok(Some((stream::iter(page.items).map(Ok), page.next)))
        }
    });
    pages.try_flatten().boxed()
}
