use crate::backend::Position;
use crate::limits::MAX_SHARDS;
use crate::{Error, Result};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Tells one store from every other, and from what stood in its place before a wipe.
///
/// It displays and parses as hexadecimal digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StoreId(u64);

impl StoreId {
    /// The id with the given number. Zero is reserved for [`Position::UNKNOWN`].
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// A fresh id, for a new store.
    pub fn random() -> Self {
        // The standard hasher's keys come from the operating system, and no caller can seed them.
        use std::hash::{BuildHasher, RandomState};
        Self(RandomState::new().hash_one(std::process::id()).max(1))
    }

    /// The number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl FromStr for StoreId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = u64::from_str_radix(text, 16);
        number
            .map(Self)
            .map_err(|_| Error::invalid("not a store id"))
    }
}

/// A place in a store's history, after which a watch can resume, in this process or another.
///
/// Save it with `to_string` and restore it with `parse`. The text is opaque, versioned and safe in
/// a shell. Resume with the filter that gave the cursor, or a narrower one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cursor(Arc<[Position]>);

const VERSION: &str = "c1";

impl Cursor {
    /// A cursor with one position for each of the backend's shards.
    pub fn new(positions: impl Into<Arc<[Position]>>) -> Self {
        Self(positions.into())
    }

    /// Whether this is at or past `other`, in every shard that `other` follows.
    pub fn has_reached(&self, other: &Self) -> bool {
        let mut shards = self.positions().iter().zip(other.positions());
        shards.all(|(at, goal)| *goal == Position::UNKNOWN || at >= goal)
    }

    /// The position in each shard, for the backend.
    pub fn positions(&self) -> &[Position] {
        &self.0
    }
}

impl From<Position> for Cursor {
    fn from(position: Position) -> Self {
        Self::new([position])
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The count makes text that was cut short at a dot an error.
        write!(f, "{VERSION}.{}", self.0.len())?;
        for at in self.positions() {
            write!(f, ".{}-{:x}-", at.epoch(), at.sequence())?;
            match at.step() {
                step @ ..=0xff => write!(f, "{step:x}")?,
                // A fixed width, so that no start of it reads as another step.
                step => write!(f, "x{step:016x}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({self})")
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim_start_matches('\u{feff}').trim()).ok_or_else(|| {
            Error::invalid("not a cursor: the text is damaged, or from a newer version")
        })
    }
}

fn parse(text: &str) -> Option<Cursor> {
    let mut parts = text.strip_prefix(VERSION)?.strip_prefix('.')?.split('.');
    let shards = parts.next()?.parse().ok()?;
    let positions = parts.take(MAX_SHARDS + 1).map(parse_position);
    let positions: Vec<_> = positions.collect::<Option<_>>()?;
    (positions.len() == shards && (1..=MAX_SHARDS).contains(&shards))
        .then(|| Cursor::new(positions))
}

fn parse_position(text: &str) -> Option<Position> {
    let (epoch, rest) = text.split_once('-')?;
    let (sequence, step) = rest.split_once('-')?;
    let step = match step.strip_prefix('x') {
        Some(wide) if wide.len() == 16 => u64::from_str_radix(wide, 16).ok()?,
        _ => u8::from_str_radix(step, 16).ok()?.into(),
    };
    Some(Position::new(
        epoch.parse().ok()?,
        u64::from_str_radix(sequence, 16).ok()?,
        step,
    ))
}

crate::serde_text::serde_as_text!(Cursor);
