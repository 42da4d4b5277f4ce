use crate::limits::{MAX_BUCKET_BYTES, check_size};
use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// The name of a store on its server: 1 to 64 of `A-Z a-z 0-9 _ -`. The default is `kv`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bucket(Box<str>);

impl Bucket {
    /// Checks a bucket name.
    pub fn new(name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        check_size("bucket name", name.len(), MAX_BUCKET_BYTES)?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if name.is_empty() || !name.chars().all(allowed) {
            return Err(Error::invalid(format!(
                "{} is not a bucket name: use 1 to {MAX_BUCKET_BYTES} of A-Z, a-z, 0-9, _ and -",
                crate::quote(name)
            )));
        }
        Ok(Self(name.into()))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Bucket {
    fn default() -> Self {
        Self("kv".into())
    }
}

impl FromStr for Bucket {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
