//! Lua counts in doubles, and a counter is an `i64`.

use crate::setup::*;
use futures::future::join_all;
use kv_core::{ErrorKind, Revision};

#[tokio::test]
async fn sums_agree_with_rust_round_every_boundary() {
    let (_server, store) = start().await;
    let scope = &store.cluster();
    let centres = [
        0,
        1_000_000_000,
        10_i64.pow(15),
        1 << 53,
        10_i64.pow(18),
        i64::MAX,
    ];
    let near = centres
        .into_iter()
        .flat_map(|it| [it - 1, it, it.saturating_add(1)]);
    let mut numbers: Vec<_> = near.flat_map(|it| [it, -it]).chain([i64::MIN]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    numbers.extend((0..20).map(|shift| random.i64(..) >> (shift % 4 * 10)));

    let pairs = numbers
        .iter()
        .flat_map(|a| numbers.iter().map(move |b| (*a, *b)));
    let checks = pairs
        .enumerate()
        .map(|(index, (count, amount))| async move {
            let key = index.to_string();
            scope.put(&key, count.to_string()).await.unwrap();
            let sum = scope.increment(&key).by(amount).await;
            let expected = count.checked_add(amount).ok_or(ErrorKind::Overflow);
            assert_eq!(sum.map_err(|it| it.kind()), expected, "{count} + {amount}");
            let stored = expected.unwrap_or(count).to_string();
            assert_eq!(text(scope, &key).await, Some(stored));
        });
    join_all(checks).await;
}

#[tokio::test]
async fn what_only_lua_takes_for_a_number_is_not_a_count() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    let past_the_range = [
        "9223372036854775808",
        "-9223372036854775809",
        "99999999999999999999",
    ];
    let odd = [
        "0x10", "1e3", "1.0", " 1", "1\0", "-0", "01", "-", "inf", "",
    ];
    for value in odd.into_iter().chain(past_the_range) {
        scope.put("a", value).await.unwrap();
        let counted = scope.increment("a").by(-1).await;
        assert_fails(counted, ErrorKind::NotAnInteger, "integer");
    }
}

#[tokio::test]
async fn a_revision_matches_only_itself() {
    let (_server, store) = start().await;
    let scope = store.cluster();
    let revision = scope.put("a", "1").await.unwrap().get();
    assert!(revision > 10_u64.pow(15));
    for other in [
        0,
        revision - 1,
        revision + 1,
        revision + (1 << 53),
        u64::MAX,
    ] {
        for key in ["a", "absent"] {
            let put = scope.put(key, "2").if_revision(Revision::new(other));
            assert!(!put.await.unwrap().is_applied());
        }
    }
    let put = scope.put("a", "2").if_revision(Revision::new(revision));
    assert!(put.await.unwrap().is_applied());
}
