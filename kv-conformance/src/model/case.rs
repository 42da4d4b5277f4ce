//! Random cases. Each keeps to a few scopes and keys, so that its requests meet.

use super::request::{BRIEF, Change, Expiry, Only, Paging, Part, Plan, Request};
use crate::rules::samples::{odd_ids, odd_keys, odd_values};
use crate::rules::steps::HOUR;
use kv_core::{Revision, Scope, ScopeKind, Value};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use std::fmt;

const PICKED_LATER: Revision = Revision::new(0);
const STEPS: usize = 200;
const PREFIXES: &[&str] = &["", "a", "a.", "a/", "a.*/"];
/// In 1970 and in 2160.
const DEADLINES: &[u64] = &[1, 6_000_000_000_000_001];

#[derive(Debug, Clone)]
pub(super) struct Case {
    pub(super) scopes: Vec<Scope>,
    /// A watch makes most backends sweep, so without one, requests meet overdue entries.
    pub(super) watched: bool,
    pub(super) steps: Vec<Step>,
}

#[derive(Debug, Clone)]
pub(super) struct Step {
    /// Which of two handles sends the request.
    pub(super) handle: usize,
    pub(super) request: Request,
    /// Revisions are known only once the case is played. If the request names one, this picks it:
    /// 0 is what a get gives just before, and 1, 2… count back through the key's earlier ones.
    pub(super) age: usize,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let watch = if self.watched { "a" } else { "no" };
        writeln!(f, "with {watch} watch running, after")?;
        for step in &self.steps {
            write!(f, "  handle {}: {:?}", step.handle, step.request)?;
            match step.request.clone().revisions_mut().first() {
                Some(_) => writeln!(f, ", with the revision from {} writes ago", step.age)?,
                None => writeln!(f)?,
            }
        }
        Ok(())
    }
}

pub(super) fn cases() -> impl Strategy<Value = Case> {
    (scopes(), vec(key(), 6), any::<bool>()).prop_flat_map(|(scopes, mut keys, watched)| {
        keys.sort();
        keys.dedup();
        let age = prop_oneof![3 => Just(0), 2 => 1..4_usize];
        let step = (0..2_usize, request(&scopes, &keys), age);
        let step = step.prop_map(|(handle, request, age)| Step {
            handle,
            request,
            age,
        });
        vec(step, STEPS).prop_map(move |steps| Case {
            scopes: scopes.clone(),
            watched,
            steps,
        })
    })
}

fn scopes() -> impl Strategy<Value = Vec<Scope>> {
    let id = prop_oneof![Just("a".to_owned()), select(odd_ids())];
    let scope = (select(ScopeKind::ALL), id);
    let scope = scope.prop_map(|(kind, id)| match kind {
        ScopeKind::Cluster => Scope::cluster(),
        kind => Scope::new(kind, id).expect("the sample ids are valid"),
    });
    proptest::collection::btree_set(scope, 2..=3).prop_map(Vec::from_iter)
}

fn key() -> impl Strategy<Value = String> {
    let tail = prop_oneof![3 => "[ab.:/*>=_%{ \\x00é🔑]{1,4}", 1 => "(?s).{1,5}"];
    let composed = (select(PREFIXES), tail).prop_map(|(prefix, tail)| format!("{prefix}{tail}"));
    prop_oneof![4 => composed, 1 => select(odd_keys())]
}

fn amount() -> impl Strategy<Value = i64> {
    let edges = select(&[i64::MIN, i64::MAX, i64::MAX - 1, 1 << 53][..]);
    prop_oneof![4 => -2..=3_i64, 1 => edges]
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        3 => amount().prop_map(|count| count.to_string().into()),
        1 => select(odd_values()).prop_map(Value::from),
        1 => vec(any::<u8>(), 0..40).prop_map(Value::from),
    ]
}

fn expiry() -> impl Strategy<Value = Expiry> {
    let ttl = || select(vec![BRIEF, HOUR, 2 * HOUR]);
    prop_oneof![
        3 => Just(Expiry::None),
        3 => Just(Expiry::Keep),
        3 => ttl().prop_map(Expiry::After),
        2 => ttl().prop_map(Expiry::AfterIfNew),
        1 => select(DEADLINES).prop_map(Expiry::At),
    ]
}

fn plan(keys: &[String]) -> impl Strategy<Value = Plan> + use<> {
    let listed = subsequence(keys.to_vec(), 0..=keys.len());
    let values = vec(select(&["0", "1"][..]), keys.len());
    let flags = [0.6, 0.5, 0.2, 0.05].map(proptest::bool::weighted);
    (select(PREFIXES), listed, values, flags).prop_map(|(prefix, listed, values, flags)| {
        let [prune, allow_empty, dry_run, repeat_a_key] = flags;
        let names = listed.iter().filter_map(|key| key.strip_prefix(prefix));
        let entries = names.zip(values).map(|(key, it)| (key.into(), it.into()));
        let mut entries: Vec<_> = entries.collect();
        entries.extend(entries.first().filter(|_| repeat_a_key).cloned());
        Plan {
            prefix: prefix.to_owned(),
            entries,
            prune,
            allow_empty,
            dry_run,
        }
    })
}

fn parts(keys: &[String]) -> impl Strategy<Value = Vec<Part>> + use<> {
    let only = prop_oneof![
        6 => Just(Only::Always),
        1 => Just(Only::IfAbsent),
        1 => Just(Only::IfRevision(PICKED_LATER)),
    ];
    let change = prop_oneof![
        3 => value().prop_map(Change::Put),
        2 => amount().prop_map(Change::Increment),
        1 => Just(Change::Touch),
        1 => Just(Change::Delete),
    ];
    let deeds = (
        only,
        any::<bool>(),
        option::weighted(0.8, (change, expiry())),
    );
    let keys = subsequence(keys.to_vec(), 1..=keys.len().min(4)).prop_shuffle();
    (keys, vec(deeds, 4)).prop_map(|(keys, deeds)| {
        let parts = keys.into_iter().zip(deeds);
        let parts = parts.map(|(key, (only, reads, change))| Part {
            key,
            only,
            reads: reads || change.is_none(),
            change,
        });
        parts.collect()
    })
}

fn request(scopes: &[Scope], keys: &[String]) -> impl Strategy<Value = Request> + use<> {
    let scope = || select(scopes.to_vec());
    let key = || select(keys.to_vec());
    let prefix = || (key(), 0..5_usize).prop_map(|(key, chars)| key.chars().take(chars).collect());
    let revision = || select(&[None, Some(PICKED_LATER)][..]);
    let only = prop_oneof![
        2 => Just(Only::Always),
        1 => Just(Only::IfAbsent),
        1 => Just(Only::IfRevision(PICKED_LATER)),
    ];
    prop_oneof![
        6 => (scope(), key()).prop_map(|(scope, key)| Request::Get(scope, key)),
        20 => (scope(), key(), value(), expiry(), only)
            .prop_map(|(scope, key, value, expiry, only)| Request::Put(scope, key, value, expiry, only)),
        10 => (scope(), key(), amount(), expiry())
            .prop_map(|(scope, key, amount, expiry)| Request::Increment(scope, key, amount, expiry)),
        6 => (scope(), key(), expiry(), revision())
            .prop_map(|(scope, key, expiry, revision)| Request::Touch(scope, key, expiry, revision)),
        6 => (scope(), key(), revision())
            .prop_map(|(scope, key, revision)| Request::Delete(scope, key, revision)),
        4 => (scope(), prefix()).prop_map(|(scope, prefix)| Request::List(scope, prefix)),
        3 => (scope(), select(PREFIXES), option::of(key()), 0..4_usize, any::<bool>())
            .prop_map(|(scope, prefix, after, limit, reverse)| {
                Request::Page(scope, Paging { prefix: prefix.into(), after, limit, reverse })
            }),
        10 => (scope(), parts(keys)).prop_map(|(scope, parts)| Request::Transact(scope, parts)),
        1 => prefix().prop_map(Request::ListAllKeys),
        1 => (scope(), prefix()).prop_map(|(scope, prefix)| Request::Clear(scope, prefix)),
        4 => (scope(), plan(keys)).prop_map(|(scope, plan)| Request::Reconcile(scope, plan)),
        1 => Just(Request::Maintain),
    ]
}
