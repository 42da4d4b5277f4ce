//! The futures that [`ScopedStore`](crate::ScopedStore) returns, and their setters.
//!
//! None does anything until it is awaited, and each is safe to drop at any point. A write that is
//! dropped in flight may still be applied, once.

pub(crate) mod flight;
mod get;
pub mod kind;
mod touch;
mod transaction;
mod write;

pub use get::Get;
pub use touch::TouchBuilder;
pub use transaction::Transaction;
pub(crate) use write::deadline_rule;
pub use write::{Delete, Increment, Put, Touch, WriteRequest};
