use kv_core::{Error, Result};
use std::fmt;
use std::str::FromStr;

/// What an acknowledged write survives. It is SQLite's `synchronous` pragma.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Synchronous {
    /// The death of any process. A power loss can undo the latest writes, but leaves the file sound.
    Normal,
    /// A power loss too. Each commit waits for the disk.
    #[default]
    Full,
}

impl fmt::Display for Synchronous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Normal => "normal",
            Self::Full => "full",
        })
    }
}

impl FromStr for Synchronous {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "normal" => Ok(Self::Normal),
            "full" => Ok(Self::Full),
            _ => Err(Error::invalid("synchronous must be normal or full")),
        }
    }
}
