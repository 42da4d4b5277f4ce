//! Who may do what.

use kv_core::backend::{Secret, SecretFile};
use kv_core::{Bucket, Error, Result, quote};
use serde::Deserialize;
use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;
use subtle::ConstantTimeEq;

const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;

/// Each right includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Right {
    Read,
    Write,
    Admin,
}

impl Right {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        }
    }
}

/// One token, and what it may do.
#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) name: String,
    pub(crate) token: Secret,
    pub(crate) right: Right,
    /// `None` is every bucket.
    buckets: Option<BTreeSet<Bucket>>,
}

impl Grant {
    pub(crate) fn covers(&self, bucket: &Bucket) -> bool {
        self.buckets.as_ref().is_none_or(|it| it.contains(bucket))
    }
}

/// The tokens that a server accepts.
#[derive(Debug, Clone)]
pub struct Tokens(Vec<Arc<Grant>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    name: String,
    token: String,
    buckets: Vec<String>,
    access: Right,
}

impl Tokens {
    /// One token, named `admin`, with every right to every bucket.
    pub fn admin(token: &str) -> Result<Self> {
        Ok(Self(vec![Arc::new(Grant {
            name: "admin".to_owned(),
            token: checked(token)?,
            right: Right::Admin,
            buckets: None,
        })]))
    }

    /// Reads a YAML or JSON list of `{name, token, buckets, access}`.
    ///
    /// `buckets` is a list of names, or `["*"]`. `access` is `read`, `write` or `admin`.
    pub fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "it must be a list of {name, token, buckets, access}, where buckets is \
                            a list of names or [\"*\"], and access is read, write or admin";
        // The parser's own message may quote a token.
        let listed = serde_saphyr::from_str::<Option<Vec<Listed>>>(text).map_err(|cause| {
            Error::invalid(match cause.location() {
                Some(at) => format!("line {}, column {}: {FORM}", at.line(), at.column()),
                None => FORM.to_owned(),
            })
        })?;
        // An editor leaves a file empty for a moment. To revoke every token, write `[]`.
        let listed = listed.ok_or_else(|| Error::invalid(format!("it is empty: {FORM}")))?;
        let grants = listed.into_iter().zip(1..).map(|(listed, place)| {
            let grant = listed.check().map(Arc::new);
            grant.map_err(|error| error.context(format_args!("entry {place}")))
        });
        Self(Vec::new()).and(Self(grants.collect::<Result<_>>()?))
    }

    /// Like [`Self::parse`], from a file of up to 1 MiB.
    pub async fn read(path: impl AsRef<Path>) -> Result<Self> {
        let file = SecretFile::new("tokens", path.as_ref());
        Self::parse(&file.read_as_written().await?).map_err(|error| file.refuse(error))
    }

    /// The tokens of both. None may be given twice.
    pub fn and(mut self, more: Self) -> Result<Self> {
        self.0.extend(more.0);
        let mut seen = HashSet::new();
        if let Some(twice) = self.0.iter().find(|it| !seen.insert(it.token.expose())) {
            let message = format!("the token of {} is given twice", quote(&twice.name));
            return Err(Error::invalid(message));
        }
        Ok(self)
    }

    /// The time taken does not show how much of a guess was right.
    pub(crate) fn find(&self, token: &[u8]) -> Option<&Arc<Grant>> {
        (self.0.iter()).find(|it| it.token.expose().as_bytes().ct_eq(token).into())
    }
}

impl Listed {
    fn check(self) -> Result<Grant> {
        let token = checked(&self.token)?;
        if self.name.trim().is_empty() || self.name.len() > crate::limits::OWNER_BYTES {
            return Err(Error::invalid("a name has 1 to 256 bytes"));
        }
        if self.name.contains(token.expose()) {
            return Err(Error::invalid(
                "the name is logged, so it must not hold the token",
            ));
        }
        let buckets = match &self.buckets[..] {
            [all] if all == "*" => None,
            names => {
                let names = names.iter().map(Bucket::new).collect::<Result<_>>();
                Some(names.map_err(|_| {
                    Error::invalid(r#"buckets is ["*"], or whole names of A-Z, a-z, 0-9, _ and -"#)
                })?)
            }
        };
        Ok(Grant {
            name: self.name,
            token,
            right: self.access,
            buckets,
        })
    }
}

fn checked(token: &str) -> Result<Secret> {
    let token = token.trim_start_matches('\u{feff}').trim();
    if !TOKEN_LENGTHS.contains(&token.len()) || !token.bytes().all(|it| it.is_ascii_graphic()) {
        return Err(Error::invalid(
            "a token has 16 to 1,024 ASCII characters and no space: make one with \
             `openssl rand -hex 32`",
        ));
    }
    Ok(Secret::new(token))
}
