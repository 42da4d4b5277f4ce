use std::collections::HashMap;

use super::{Rule, Violation};
use crate::history::Tenure;

pub(super) fn check(tenures: &[Tenure]) -> Vec<Violation> {
    let mut locks: HashMap<_, Vec<_>> = HashMap::new();
    for tenure in tenures {
        locks.entry(&tenure.lock).or_default().push(tenure);
    }
    let mut found = Vec::new();
    for mut tenures in locks.into_values() {
        tenures.sort_by_key(|tenure| tenure.from);
        let mut holders: Vec<&Tenure> = Vec::new();
        for &tenure in &tenures {
            holders.retain(|holder| holder.until >= tenure.from);
            holders.push(tenure);
            if holders.len() > tenure.capacity {
                found.push(Rule::Exclusion.broken(format!("valid at once: {holders:?}")));
            }
        }
        // A semaphore's holders may hear of their grants in any order.
        for pair in tenures.windows(2).filter(|pair| pair[0].capacity == 1) {
            if pair[1].token <= pair[0].token {
                let evidence = format!("{:?} followed {:?}", pair[1], pair[0]);
                found.push(Rule::TokensRise.broken(evidence));
            }
        }
    }
    found
}
