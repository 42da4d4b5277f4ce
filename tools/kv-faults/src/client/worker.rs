//! Random requests on the shared keys.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kv_core::{Revision, Scope};
use tokio::task::yield_now;
use tokio::time::sleep;

use super::keys::{self, Family};
use super::{Caller, Plan, Stop};
use crate::Moment;
use crate::clock::until_next_tick;
use crate::history::{Address, Condition, Lifetime, Request};

/// One request in this many is dropped while it is in flight.
const CANCEL_ONE_IN: u32 = 400;

pub(super) struct Worker {
    caller: Caller,
    rng: Rng,
    scopes: [Scope; 3],
    last_seen: HashMap<Address, Revision>,
    /// Keys on which it has left a write of unknown outcome. It only reads them from then on,
    /// which bounds the search for an order.
    spoiled: HashSet<Address>,
}

impl Worker {
    pub(super) fn new(caller: Caller, rng: Rng) -> Result<Self> {
        Ok(Self {
            caller,
            rng,
            scopes: keys::scopes()?,
            last_seen: HashMap::new(),
            spoiled: HashSet::new(),
        })
    }

    pub(super) async fn run(mut self, plan: &Plan, stop: &Stop) -> Result<()> {
        while !stop.is_due() {
            sleep(until_next_tick()).await;
            let mut target = None;
            for _ in 0..plan.burst {
                // Staying on a key gives conditional writes a revision that may still hold.
                let (family, address) = target.filter(|_| self.rng.bool()).unwrap_or_else(|| {
                    keys::pick(
                        Moment::now().since(plan.origin),
                        &self.scopes,
                        &mut self.rng,
                    )
                });
                if !self.step(family, &address).await? || stop.is_due() {
                    break;
                }
                target = Some((family, address));
                yield_now().await;
            }
        }
        Ok(())
    }

    /// Makes one request, and tells whether it was answered.
    async fn step(&mut self, family: Family, address: &Address) -> Result<bool> {
        let request = self.invent(family, address);
        let cancel_after = (self.rng.u32(..CANCEL_ONE_IN) == 0).then(|| self.rng.u8(..8));
        let cancel = async {
            match cancel_after {
                Some(turns) => {
                    for _ in 0..turns {
                        yield_now().await;
                    }
                }
                None => std::future::pending().await,
            }
        };
        let response = self.caller.call_until(address, &request, cancel).await?;
        let revision = (response.revision()).or(response.seen().map(|seen| seen.revision));
        if let Some(revision) = revision {
            self.last_seen.insert(address.clone(), revision);
        } else if response.is_unknown() && request != Request::Get {
            self.spoiled.insert(address.clone());
        }
        Ok(response.is_answer())
    }

    fn invent(&mut self, family: Family, address: &Address) -> Request {
        if self.rng.u8(..10) < 3 || self.spoiled.contains(address) {
            return Request::Get;
        }
        let ttl = Duration::from_millis(self.rng.u64(20..400));
        let lifetime = match (family, self.rng.u8(..10)) {
            (Family::Counter, _) => return Request::Increment(Lifetime::Keep),
            (Family::Window, _) => return Request::Increment(Lifetime::IfNew(ttl)),
            (Family::Register, _) | (Family::Lease, 0) => Lifetime::Forever,
            (Family::Lease, 1) => Lifetime::Keep,
            (Family::Lease, 2) => Lifetime::IfNew(ttl),
            (Family::Lease, _) => Lifetime::For(ttl),
        };
        let seen = self.last_seen.get(address).copied();
        let condition = match self.rng.u8(..12) {
            0 => return Request::Delete(None),
            1 => return Request::Delete(seen),
            2 => return Request::Touch(None, lifetime),
            3 => return Request::Touch(seen, lifetime),
            4 | 5 => Condition::Absent,
            6..9 => seen.map_or(Condition::Absent, Condition::At),
            _ => Condition::Always,
        };
        Request::Put(self.caller.fresh_value(), condition, lifetime)
    }
}
