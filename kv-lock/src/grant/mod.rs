//! The grant: taking it, keeping it, and knowing when it is gone. Exclusion rests on this alone.

pub(crate) mod check;
pub(crate) mod guard;
mod keep;
mod later;
pub(crate) mod lease;
pub(crate) mod limit;
pub(crate) mod monitor;
pub(crate) mod recovery;
pub(crate) mod take;
pub(crate) mod token;
