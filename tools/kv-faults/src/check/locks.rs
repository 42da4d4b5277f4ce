//! Checks each lock's guards and tokens.

use std::collections::HashMap;

use super::{Rule, Verdict};
use crate::history::{History, Tenure};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    let failed_over = |tenures: &[&Tenure]| {
        (tenures.iter()).any(|tenure| history.fails_over_between(tenure.asked, tenure.until))
    };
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
                let crowded = Rule::Exclusion.broken(format!("valid at once: {holders:?}"));
                let excused = failed_over(&holders) && !history.confirmed_writes;
                verdict.add([crowded], excused);
            }
            // Grants that can coexist may be heard of in any order, so one is known to be the
            // later only if it was asked for after the other was heard of.
            let precedes = |earlier: &Tenure| {
                earlier.from < tenure.asked
                    || (tenure.capacity == 1 && !failed_over(&[earlier, tenure]))
            };
            let mut earlier = tenures[..index].iter();
            if let Some(higher) = earlier.find(|it| it.token >= tenure.token && precedes(it)) {
                let evidence = format!("{tenure:?} followed {higher:?}");
                verdict.add([Rule::TokensRise.broken(evidence)], false);
            }
        }
    }
}
