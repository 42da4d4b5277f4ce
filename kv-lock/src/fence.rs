//! Values that refuse writes from former holders.
//!
//! One is stored as `kv-fence/1 `, the highest token seen and, once there is a value, a line feed
//! and the value.

use crate::Token;
use crate::record::split_line;
use kv_core::{Conditional, Entry, Error, ErrorKind, Result, ScopedStore, Value};

const FORMAT: &str = "kv-fence/";
const VERSION: &str = "1 ";

/// A value that remembers the highest fencing token that it has seen, and refuses lower ones.
///
/// A new holder calls [`Self::stamp`] to read, and then [`Self::write`]. Use the tokens of one lock
/// only. The key holds the token as well as the value, so read it through this type.
///
/// ```
/// use kv_lock::{Fenced, Fencing, Token};
///
/// # #[tokio::main] async fn main() -> kv_core::Result<()> {
/// let report = Fenced::new(&kv_memory::open().cluster(), "report")?;
/// let (former, current) = (Token::new(7), Token::new(9));
///
/// assert_eq!(report.stamp(current).await?, Fencing::Accepted(None));
/// assert_eq!(report.write(former, "stale").await?, Fencing::Refused { highest: current });
/// assert!(report.write(current, "fresh").await?.is_accepted());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Fenced {
    scoped: ScopedStore,
    key: String,
}

/// Whether a token was high enough.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the token may have been refused"]
pub enum Fencing<T = ()> {
    /// It was, and is now the highest.
    Accepted(T),
    /// A later holder has been here, and nothing was written.
    Refused {
        /// That holder's token.
        highest: Token,
    },
}

impl<T> Fencing<T> {
    /// Whether the token was high enough.
    pub fn is_accepted(&self) -> bool {
        matches!(self, Self::Accepted(_))
    }
}

impl Fenced {
    /// The fenced value at `key`. A plain value that is already there counts as never stamped.
    pub fn new(scoped: &ScopedStore, key: &str) -> Result<Self> {
        kv_core::limits::check_key(key)?;
        Ok(Self {
            scoped: scoped.clone(),
            key: key.to_owned(),
        })
    }

    /// Shuts out every lower token, and gives the value, which they can then no longer change.
    pub async fn stamp(&self, token: Token) -> Result<Fencing<Option<Value>>> {
        self.replace(token, None).await
    }

    /// Writes the value, unless a higher token has been seen. The key keeps its deadline, if any.
    pub async fn write(&self, token: Token, value: impl AsRef<[u8]>) -> Result<Fencing> {
        Ok(match self.replace(token, Some(value.as_ref())).await? {
            Fencing::Accepted(_) => Fencing::Accepted(()),
            Fencing::Refused { highest } => Fencing::Refused { highest },
        })
    }

    /// Reads the value without a token.
    pub async fn read(&self) -> Result<Option<Value>> {
        let entry = self.scoped.get(&self.key).await?;
        Ok(Stamped::of(entry.as_ref())?.value.map(Value::from))
    }

    /// Gives the value that was there before.
    async fn replace(&self, token: Token, new: Option<&[u8]>) -> Result<Fencing<Option<Value>>> {
        let mut entry = self.scoped.get(&self.key).await?;
        loop {
            let old = Stamped::of(entry.as_ref())?;
            if token < old.token {
                return Ok(Fencing::Refused { highest: old.token });
            }
            let value = new.or(old.value);
            let put = self
                .scoped
                .put(&self.key, Stamped { token, value }.encode());
            let seen = entry.as_ref().map(Entry::revision);
            match put.keep_ttl().if_unchanged(seen).await? {
                Conditional::Applied(_) => {
                    return Ok(Fencing::Accepted(old.value.map(Value::from)));
                }
                Conditional::Rejected(current) => entry = current,
            }
        }
    }
}

/// Given the stored form of a [`Fenced`] value, gives the same with its stamp at zero; for any other
/// bytes, `None`. A copy in another store needs this, since tokens start afresh there.
pub fn reset_stamp(stored: &[u8]) -> Option<Vec<u8>> {
    let stamped = Stamped::decode(stored).ok()?;
    let reset = Stamped::unstamped(stamped.value);
    stored
        .starts_with(FORMAT.as_bytes())
        .then(|| reset.encode())
}

#[derive(Debug, PartialEq, Eq)]
struct Stamped<'a> {
    token: Token,
    value: Option<&'a [u8]>,
}

impl<'a> Stamped<'a> {
    fn unstamped(value: Option<&'a [u8]>) -> Self {
        let token = Token::new(0);
        Self { token, value }
    }

    fn of(entry: Option<&'a Entry>) -> Result<Self> {
        entry.map_or(Ok(Self::unstamped(None)), |it| Self::decode(it.value()))
    }

    fn decode(stored: &'a [u8]) -> Result<Self> {
        let Some(versioned) = stored.strip_prefix(FORMAT.as_bytes()) else {
            return Ok(Self::unstamped(Some(stored)));
        };
        let body = versioned.strip_prefix(VERSION.as_bytes()).ok_or_else(|| {
            let message = "the fenced value was written by a newer version of kv-lock";
            Error::new(ErrorKind::Unsupported, message)
        })?;
        let (digits, value) = split_line(body);
        let token = serde_json::from_slice(digits)
            .map_err(|_| Error::new(ErrorKind::Corrupt, "the fenced value's stamp is damaged"))?;
        Ok(Self { token, value })
    }

    fn encode(&self) -> Vec<u8> {
        let mut stored = format!("{FORMAT}{VERSION}{}", self.token).into_bytes();
        if let Some(value) = self.value {
            stored.push(b'\n');
            stored.extend_from_slice(value);
        }
        stored
    }
}
