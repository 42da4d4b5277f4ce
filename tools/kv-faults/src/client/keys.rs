//! The keys that clients fight over.
//!
//! The search for an order doubles with each unknown outcome on a key, so keys retire: every
//! second, each family gains a new key and loses its oldest.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kv_core::Scope;

use crate::history::Address;

/// What a key is used for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Family {
    /// Puts, conditional writes and deletes.
    Register,
    /// The same with TTLs, and touches.
    Lease,
    /// Increments.
    Counter,
    /// Increments in a fixed window.
    Window,
}

impl Family {
    const ALL: [Self; 4] = [Self::Register, Self::Lease, Self::Counter, Self::Window];

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Register => "register.",
            Self::Lease => "lease.",
            Self::Counter => "counter.",
            Self::Window => "window.",
        }
    }

    /// How many of its keys are in use at a time.
    fn width(self) -> u64 {
        match self {
            Self::Register | Self::Lease | Self::Counter => 3,
            Self::Window => 1,
        }
    }

    fn key(self, number: u64, scopes: &[Scope]) -> Address {
        Address {
            scope: scopes[number as usize % scopes.len()].clone(),
            key: format!("{}{number}", self.prefix()),
        }
    }
}

/// The scopes that the keys are spread over.
pub(crate) fn scopes() -> Result<[Scope; 3]> {
    Ok([
        Scope::cluster(),
        Scope::workflow("orders")?,
        Scope::execution("4711")?,
    ])
}

/// One of the keys that are in use when the round is `age` old.
pub(crate) fn pick(age: Duration, scopes: &[Scope], rng: &mut Rng) -> (Family, Address) {
    let family = match rng.u8(..10) {
        0..4 => Family::Register,
        4..7 => Family::Lease,
        7..9 => Family::Counter,
        _ => Family::Window,
    };
    let number = age.as_secs() + rng.u64(..family.width());
    (family, family.key(number, scopes))
}

/// Every key that may have been used by the time that the round is `age` old.
pub(crate) fn all(age: Duration, scopes: &[Scope]) -> impl Iterator<Item = Address> {
    Family::ALL.into_iter().flat_map(move |family| {
        (0..age.as_secs() + family.width()).map(move |number| family.key(number, scopes))
    })
}
