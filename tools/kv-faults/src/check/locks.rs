//! Checks each lock's guards and tokens.

use std::collections::HashMap;

use super::{Rule, Violation};
use crate::history::{History, Tenure};

pub(super) fn check(history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut locks: HashMap<_, Vec<_>> = HashMap::new();
    for tenure in &history.tenures {
        locks.entry(&tenure.lock).or_default().push(tenure);
    }
    for mut tenures in locks.into_values() {
        tenures.sort_by_key(|tenure| tenure.from);
        let mut holders: Vec<&Tenure> = Vec::new();
        for (index, &tenure) in tenures.iter().enumerate() {
            holders.retain(|holder| holder.until >= tenure.from);
            holders.push(tenure);
            if holders.len() > tenure.capacity {
                found.push(Rule::Exclusion.broken(format!("valid at once: {holders:?}")));
            }
            // Grants that can coexist may be heard of in any order, so one is known to be the
            // later only if it was asked for after the other was heard of.
            let precedes = |earlier: &Tenure| earlier.from < tenure.asked || tenure.capacity == 1;
            let mut earlier = tenures[..index].iter();
            if let Some(higher) = earlier.find(|it| it.token >= tenure.token && precedes(it)) {
                let evidence = format!("{tenure:?} followed {higher:?}");
                found.push(Rule::TokensRise.broken(evidence));
            }
        }
    }
    found
}
