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

/// What to list: one scope's keys that have a prefix, or every key of every scope of one kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scan {
    kind: ScopeKind,
    scope: Option<Scope>,
    prefix: String,
    detail: Detail,
}

impl Scan {
    /// The keys of `scope` that start with `prefix`.
    pub fn of_scope(scope: Scope, prefix: impl Into<String>, detail: Detail) -> Self {
        Self {
            kind: scope.kind(),
            scope: Some(scope),
            prefix: prefix.into(),
            detail,
        }
    }

    /// Every key of every scope of `kind`.
    pub fn of_kind(kind: ScopeKind, detail: Detail) -> Self {
        Self {
            kind,
            scope: (kind == ScopeKind::Cluster).then(Scope::cluster),
            prefix: String::new(),
            detail,
        }
    }

    /// The kind of the scope or scopes.
    pub fn kind(&self) -> ScopeKind {
        self.kind
    }

    /// The one scope, or `None` for the whole kind.
    pub fn scope(&self) -> Option<&Scope> {
        self.scope.as_ref()
    }

    /// What the keys start with. It is empty for a whole kind.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether values are wanted.
    pub fn detail(&self) -> Detail {
        self.detail
    }

    /// The range that holds exactly the wanted addresses: [`Scope::encoded`], then the key.
    pub fn addresses(&self) -> Range<Vec<u8>> {
        let Some(scope) = &self.scope else {
            return vec![self.kind.tag()]..vec![self.kind.tag() + 1];
        };
        let start = [scope.encoded(), self.prefix.as_bytes()].concat();
        // No UTF-8 text holds the byte 0xFF.
        let end = [&start[..], &[0xFF]].concat();
        start..end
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
