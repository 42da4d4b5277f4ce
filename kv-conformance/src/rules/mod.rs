//! The tests, one module for each part of the contract.
//!
//! None reads the client's wall clock, or assumes that anything happens soon. What depends on time
//! is judged by the store's own timestamps, or by a monotonic clock around the request.

mod access;
mod addresses;
mod checkpoints;
mod conveniences;
mod events;
mod expiry;
mod failures;
mod history;
mod isolation;
mod listing;
mod locks;
mod mirrors;
mod pages;
pub(crate) mod prelude;
mod reconcile;
mod replays;
mod resources;
mod rival;
pub(crate) mod samples;
pub(crate) mod steps;
mod transactions;
mod ttl;
mod updates;
mod writes;

use crate::Rule;

pub(crate) const GROUPS: &[&[Rule]] = &[
    // It takes the longest, so it starts first.
    crate::model::RULES,
    addresses::RULES,
    access::RULES,
    writes::RULES,
    updates::RULES,
    transactions::RULES,
    isolation::RULES,
    ttl::RULES,
    listing::RULES,
    pages::RULES,
    events::RULES,
    expiry::RULES,
    history::RULES,
    checkpoints::RULES,
    replays::RULES,
    mirrors::RULES,
    reconcile::RULES,
    failures::RULES,
    resources::RULES,
    conveniences::RULES,
    locks::CHECK,
    locks::GUARD,
    locks::WAITING,
    locks::SEMAPHORE,
    locks::ELECTION,
    locks::DISRUPTIONS,
    locks::OPERATING,
];
