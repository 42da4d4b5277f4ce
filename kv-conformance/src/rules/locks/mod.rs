//! K1 to K12 and K15 to K21: kv-lock, which uses nothing but the contract.
//!
//! A stalled machine can cost a guard its lock, or a waiter its place, with no fault in the
//! backend. So what must not expire gets a long TTL and, where a test needs a short one to hold, it
//! is [repeated](steps::with_some_ttl) with longer ones. A breach of safety fails at once.

mod check;
mod disruptions;
mod election;
pub(super) mod faults;
mod guard;
mod operating;
mod semaphore;
mod steps;
mod waiting;

use crate::Rule;

pub(super) const CHECK: &[Rule] = check::RULES;
pub(super) const GUARD: &[Rule] = guard::RULES;
pub(super) const WAITING: &[Rule] = waiting::RULES;
pub(super) const SEMAPHORE: &[Rule] = semaphore::RULES;
pub(super) const ELECTION: &[Rule] = election::RULES;
pub(super) const DISRUPTIONS: &[Rule] = disruptions::RULES;
pub(super) const OPERATING: &[Rule] = operating::RULES;
