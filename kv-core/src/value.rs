use crate::{Error, ErrorKind, Result};
use bytes::Bytes;
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

/// The bytes of an entry. Cloning is cheap. An empty value is still a value.
#[derive(Clone)]
pub struct Value(Buffer);

#[derive(Clone)]
enum Buffer {
    Bytes(Bytes),
    /// Unlike `Bytes`, this is made with one allocation and cloned with none. The value starts
    /// at the offset.
    Shared(Arc<[u8]>, usize),
}

impl Value {
    /// The bytes from `start` on, without a copy, for a backend that keeps a header before them.
    #[inline]
    pub fn from_shared(bytes: Arc<[u8]>, start: usize) -> Self {
        let start = start.min(bytes.len());
        Self(Buffer::Shared(bytes, start))
    }

    /// The bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Buffer::Bytes(bytes) => bytes,
            Buffer::Shared(bytes, start) => &bytes[*start..],
        }
    }

    /// The bytes as text, if they are UTF-8.
    pub fn to_str(&self) -> Result<&str> {
        str::from_utf8(self).map_err(|cause| {
            Error::new(ErrorKind::Decode, format!("the value is not text: {cause}"))
        })
    }
}

impl Default for Value {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl AsRef<[u8]> for Value {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for Value {
    fn eq(&self, other: &T) -> bool {
        self.as_bytes() == other.as_ref()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self(Buffer::Bytes(bytes))
    }
}

impl From<Vec<u8>> for Value {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<&[u8]> for Value {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self(Buffer::Shared(bytes.into(), 0))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Vec<u8>> for Value {
    fn from(bytes: &Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

impl From<Value> for Bytes {
    fn from(value: Value) -> Self {
        match value.0 {
            Buffer::Bytes(bytes) => bytes,
            Buffer::Shared(bytes, start) => Bytes::from_owner(bytes).slice(start..),
        }
    }
}

/// What can be written as a value: a reference to any text or bytes, or an owned `String`,
/// `Vec<u8>`, `Bytes` or [`Value`].
pub trait IntoValue<'a> {
    /// The bytes to write.
    fn into_value(self) -> Cow<'a, [u8]>;
}

impl<'a, T: AsRef<[u8]> + ?Sized> IntoValue<'a> for &'a T {
    #[inline]
    fn into_value(self) -> Cow<'a, [u8]> {
        Cow::Borrowed(self.as_ref())
    }
}

impl<'a> IntoValue<'a> for Vec<u8> {
    fn into_value(self) -> Cow<'a, [u8]> {
        Cow::Owned(self)
    }
}

impl<'a> IntoValue<'a> for String {
    fn into_value(self) -> Cow<'a, [u8]> {
        Cow::Owned(self.into())
    }
}

impl<'a> IntoValue<'a> for Bytes {
    fn into_value(self) -> Cow<'a, [u8]> {
        Cow::Owned(self.into())
    }
}

impl<'a> IntoValue<'a> for Value {
    fn into_value(self) -> Cow<'a, [u8]> {
        Cow::Owned(self.to_vec())
    }
}
