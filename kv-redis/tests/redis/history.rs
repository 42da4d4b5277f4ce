use crate::setup::*;
use kv_core::{ErrorKind, Filter, HistoryLimits, Maintenance};
use kv_testbed::Redis;

fn entries(server: &Redis) -> i64 {
    number(server, &format!("XLEN {LOG}"))
}

#[tokio::test]
async fn writes_keep_the_log_within_an_eighth_above_either_bound() {
    let value = vec![0; 5000];
    let by_count = HistoryLimits::new(160, u64::MAX);
    let by_size = HistoryLimits::new(u64::MAX, 160 * 10_100);
    for limits in [by_count, by_size] {
        let server = Redis::start().unwrap();
        let store = open_with(server.url(), patient().history(limits)).await;
        assert_eq!(store.info().await.unwrap().history, Some(limits));
        for written in 0..400 {
            store.cluster().put("a", &value).await.unwrap();
            if written > 200 && written % 7 == 0 {
                assert!((160..=182).contains(&entries(&server)), "{limits:?}");
            }
        }
    }
}

#[tokio::test]
async fn maintain_trims_to_lowered_bounds_and_counts_the_events() {
    let (server, store) = start().await;
    let saved = store.watch(Filter::all()).await.unwrap().cursor().clone();
    for _ in 0..1200 {
        store.cluster().increment("a").await.unwrap();
    }
    let limits = HistoryLimits::new(10, 1 << 20);
    let lowered = open_with(server.url(), patient().history(limits)).await;
    let reclaimed = lowered.maintain(Maintenance::Routine).await.unwrap();
    assert_eq!((reclaimed.events, entries(&server)), (1190, 10));
    assert_eq!(store.info().await.unwrap().history, Some(limits));
    let resumed = store.watch_from(Filter::all(), &saved).await;
    assert_fails(resumed, ErrorKind::Lagged, "trimmed");
}

#[tokio::test]
async fn a_cursor_in_the_middle_of_a_batch_resumes_there() {
    let (server, store) = start().await;
    let mut watch = store.watch(Filter::all()).await.unwrap();
    fill(&store.cluster(), 5, b"").await;
    assert_eq!(entries(&server), 2, "the creation, and one batch");

    let mut cursor = watch.cursor().clone();
    for _ in 0..5 {
        let event = next(&mut watch).await.unwrap();
        let mut resumed = store.watch_from(Filter::all(), &cursor).await.unwrap();
        assert_eq!(next(&mut resumed).await.unwrap(), event);
        cursor = event.cursor().clone();
    }
}
