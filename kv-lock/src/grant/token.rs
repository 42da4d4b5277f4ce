use kv_core::{Error, Result, Revision};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A fencing token: higher than that of every earlier grant of the same lock, and unchanged by
/// renewal.
///
/// Send it with each write, and have the receiver refuse one that is lower than it has seen, as
/// [`Fenced`](crate::Fenced) does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(u64);

impl Token {
    /// The token with the given number.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The token of the grant that this write created.
    pub(crate) fn created_at(revision: Revision) -> Self {
        Self(revision.get())
    }
}

/// For [`Transaction::fenced_by`](kv_core::request::Transaction::fenced_by).
impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        token.0
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |_| Error::invalid(format!("{text:?} is not a fencing token: a whole number"));
        text.trim().parse().map(Self).map_err(refuse)
    }
}
