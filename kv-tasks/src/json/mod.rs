//! JSON as flows carry it: numbers keep their spelling, and a clone shares its contents.
//!
//! `serde_json::Value` rounds long numbers, takes 90 times the size of a text full of small maps,
//! and copies all of that with each clone.

mod number;
mod parse;
mod serde_value;

pub(crate) use number::{Decimal, Number};
pub(crate) use parse::Malformed;

use std::fmt::{self, Write};
use std::sync::Arc;

/// Like [`serde_json::json!`], for a [`Json`].
macro_rules! json {
    ($($json:tt)+) => {
        $crate::json::Json::from(serde_json::json!($($json)+))
    };
}
pub(crate) use json;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Json {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Arc<str>),
    Array(Arc<[Json]>),
    /// Sorted by name, with each name once.
    Object(Arc<[Member]>),
    /// A list or map as JSON text, whose members keep their order. Flows never see one.
    Verbatim(Arc<str>),
}

pub(crate) type Member = (Arc<str>, Json);

impl Json {
    /// Of members with the same name, the last one counts.
    pub(crate) fn object<N: Into<Arc<str>>>(members: impl IntoIterator<Item = (N, Self)>) -> Self {
        let named = members.into_iter().map(|(name, json)| (name.into(), json));
        let mut members: Vec<Member> = named.collect();
        members.reverse();
        members.sort_by(|(first, _), (second, _)| first.cmp(second));
        members.dedup_by(|(later, _), (kept, _)| later == kept);
        Self::Object(members.into())
    }

    /// This map with one member set.
    pub(crate) fn with(&self, name: &str, value: impl Into<Self>) -> Self {
        self.overlaid(&Self::object([(name, value.into())]))
    }

    /// `top`'s members laid over this map's, or `top` alone unless both are maps.
    pub(crate) fn overlaid(&self, top: &Self) -> Self {
        match (self, top) {
            (Self::Object(below), Self::Object(top)) => {
                Self::object(below.iter().chain(top.iter()).cloned())
            }
            _ => top.clone(),
        }
    }

    /// A map's member.
    pub(crate) fn get(&self, name: &str) -> Option<&Self> {
        let Self::Object(members) = self else {
            return None;
        };
        let place = members.binary_search_by(|(other, _)| (**other).cmp(name));
        place.ok().map(|place| &members[place].1)
    }

    /// A map's member, or the item of a list at the index that `name` spells.
    pub(crate) fn child(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Array(items) => items.get(name.parse::<usize>().ok()?),
            _ => self.get(name),
        }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// How many levels of lists and maps it has.
    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Array(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Object(map) => 1 + map.iter().map(|(_, it)| it.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// About how many bytes of memory dropping it would free.
    pub(crate) fn unshared_bytes(&self) -> usize {
        fn own<T: ?Sized>(shared: &Arc<T>, children: impl FnOnce() -> usize) -> usize {
            const ALLOCATION: usize = 32;
            match Arc::strong_count(shared) {
                1 => ALLOCATION + size_of_val(&**shared) + children(),
                _ => 0,
            }
        }
        let member = |(name, json): &Member| own(name, || 0) + json.unshared_bytes();
        match self {
            Self::String(text) | Self::Number(Number::Spelt(text)) => own(text, || 0),
            Self::Array(items) => own(items, || items.iter().map(Self::unshared_bytes).sum()),
            Self::Object(members) => own(members, || members.iter().map(member).sum()),
            _ => 0,
        }
    }
}

/// Compact JSON text.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::to_string(text).map_err(|_| fmt::Error);
        let comma = |place: usize| if place == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Number(number) => write!(f, "{number}"),
            Self::String(text) => f.write_str(&quoted(text)?),
            Self::Verbatim(text) => f.write_str(text),
            Self::Array(items) => {
                f.write_char('[')?;
                for (place, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(place))?;
                }
                f.write_char(']')
            }
            Self::Object(members) => {
                f.write_char('{')?;
                for (place, (name, json)) in members.iter().enumerate() {
                    write!(f, "{}{}:{json}", comma(place), quoted(name)?)?;
                }
                f.write_char('}')
            }
        }
    }
}

impl From<bool> for Json {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl<T: Into<Self>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}
