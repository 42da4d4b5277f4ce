use super::recovery::check_ttl;
use crate::name::Slot;
use crate::record::{Nonce, Record, Stored};
use crate::{LockName, Token};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use kv_core::{Error, Result, Store, StoreId, Ttl};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;
use tracing::Instrument;

const VERSION: &str = "l1";

/// One grant of a lock, with which any process can renew or release it.
///
/// Save it with `to_string` and restore it with `parse`. The text is opaque, versioned and safe in
/// a shell. It works only on the store that issued it, and only while its grant lasts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Lease {
    pub(crate) store: StoreId,
    pub(crate) name: LockName,
    pub(crate) slot: Slot,
    pub(crate) token: Token,
    pub(crate) ttl: Ttl,
    pub(crate) nonce: Nonce,
}

/// What came of a renewal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use = "the lock may have been lost"]
pub enum Renewal {
    /// The grant lasts for another TTL.
    Renewed,
    /// The grant has ended, and nobody has taken its place.
    Expired,
    /// Someone else holds the lock now.
    Taken,
}

/// What came of a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The grant was ended.
    Released,
    /// The grant had already ended, and nobody has taken its place.
    Expired,
    /// Someone else holds the lock now, and keeps it.
    NotOwned,
}

impl Renewal {
    /// `renewed`, `expired` or `taken`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Renewed => "renewed",
            Self::Expired => "expired",
            Self::Taken => "taken",
        }
    }
}

impl Release {
    /// `released`, `expired` or `not_owned`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Released => "released",
            Self::Expired => "expired",
            Self::NotOwned => "not_owned",
        }
    }
}

impl fmt::Display for Renewal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

enum Found {
    Ours(Box<Stored>),
    Nothing,
    Another,
}

impl Lease {
    /// The lock's name.
    pub fn name(&self) -> &LockName {
        &self.name
    }

    /// The grant's fencing token.
    pub fn token(&self) -> Token {
        self.token
    }

    /// How long a renewal makes the grant last.
    pub fn ttl(&self) -> Duration {
        self.ttl.as_duration()
    }

    /// The same lease, renewing for another length of time.
    pub fn with_ttl(mut self, ttl: Duration) -> Result<Self> {
        self.ttl = Ttl::new(ttl)?;
        Ok(self)
    }

    /// Restarts the grant's TTL. A grant that has ended is never brought back.
    pub async fn renew(&self, store: &Store) -> Result<Renewal> {
        check_ttl(store, self.ttl)?;
        let renewal = async {
            match self.find(store).await? {
                Found::Ours(grant) => grant.renew().await,
                Found::Nothing => Ok(Renewal::Expired),
                Found::Another => Ok(Renewal::Taken),
            }
        };
        renewal.instrument(self.name.span("renew")).await
    }

    /// Ends the grant. Repeating it is harmless: a later grant is never removed.
    pub async fn release(&self, store: &Store) -> Result<Release> {
        let release = async {
            match self.find(store).await? {
                Found::Ours(grant) => grant.give_up().await,
                Found::Nothing => Ok(Release::Expired),
                Found::Another => Ok(Release::NotOwned),
            }
        };
        release.instrument(self.name.span("release")).await
    }

    async fn find(&self, store: &Store) -> Result<Found> {
        if store.id() != self.store {
            return Err(Error::invalid(
                "the lease is from another store or bucket, or this one has been wiped since",
            ));
        }
        let scoped = store.scope(self.name.scope());
        let Some(entry) = scoped.get(&self.name.key(self.slot)).await? else {
            return Ok(Found::Nothing);
        };
        let record = Record::read(&entry)?;
        if (record.nonce, record.token) != (self.nonce, Some(self.token)) {
            return Ok(Found::Another);
        }
        if record.released {
            return Ok(Found::Nothing);
        }
        let place = (self.name.clone(), self.slot);
        let grant = Stored::new(scoped, place, record, entry.revision(), self.ttl);
        Ok(Found::Ours(Box::new(grant)))
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = BASE64.encode(self.name.namespace());
        let id = BASE64.encode(self.name.id());
        write!(f, "{VERSION}.{}.{namespace}.{id}.", self.store)?;
        if let Slot::Permit(index) = self.slot {
            write!(f, "{index}")?;
        } else {
            f.write_str("x")?;
        }
        // The nonce has a fixed width and comes last, so text that was cut short is an error.
        let (ttl, Nonce(high, low)) = (self.ttl.as_millis(), self.nonce);
        write!(f, ".{}.{ttl}.{high:016x}{low:016x}", self.token)
    }
}

impl FromStr for Lease {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim_start_matches('\u{feff}').trim()).ok_or_else(|| {
            Error::invalid("not a lease: the text is damaged, or from a newer version")
        })
    }
}

fn parse(text: &str) -> Option<Lease> {
    let parts: Vec<_> = text.splitn(8, '.').collect();
    let [VERSION, store, namespace, id, slot, token, ttl, nonce] = parts[..] else {
        return None;
    };
    let decode = |part| String::from_utf8(BASE64.decode(part).ok()?).ok();
    let (high, low) = nonce.split_at_checked(16).filter(|_| nonce.len() == 32)?;
    let half = |digits| u64::from_str_radix(digits, 16).ok();
    Some(Lease {
        store: store.parse().ok()?,
        name: LockName::new(&decode(namespace)?, &decode(id)?).ok()?,
        slot: match slot {
            "x" => Slot::Main,
            index => Slot::Permit(index.parse().ok()?),
        },
        token: token.parse().ok()?,
        ttl: Ttl::new(Duration::from_millis(ttl.parse().ok()?)).ok()?,
        nonce: Nonce(half(high)?, half(low)?),
    })
}

/// Leaves the nonce out, so that a log does not hold a working lease.
impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("name", &self.name)
            .field("token", &self.token)
            .field("ttl", &self.ttl())
            .finish_non_exhaustive()
    }
}

impl Serialize for Lease {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Lease {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = String::deserialize(source)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}
