//! The JSON that the `kv` command and `kv serve` both read and write.
//!
//! They differ in one thing, [`Numbers`].

mod error;
mod keys;
#[cfg(feature = "locks")]
mod lock;
mod numbers;
mod transacted;
mod transaction;
mod value;

pub use error::{Failed, Fault};
pub use keys::{Changed, Counted, Deleted, Listed, Put, Read, Touched};
#[cfg(feature = "locks")]
pub use lock::LockCheck;
pub use numbers::{GivenDuration, GivenInteger, Integer, Numbers};
pub use transacted::Transacted;
pub use transaction::Transaction;
pub use value::{Shown, given_value};

use kv_core::{Error, Result, Scope};

/// Reads a scope that came over the network.
pub fn scope(text: &str) -> Result<Scope> {
    let scope: Scope = text.parse()?;
    if scope == Scope::instance() {
        let message = "the scope `instance` would mean the server: name yours, as in instance:ID";
        return Err(Error::invalid(message));
    }
    Ok(scope)
}
