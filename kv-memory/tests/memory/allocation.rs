use allocation_counter::measure;
use futures::FutureExt;
use kv_core::Scope;
use std::time::Duration;

#[test]
fn a_get_allocates_nothing() {
    let run = kv_memory::open().scope(Scope::execution("4711").unwrap());
    let hour = Duration::from_secs(3600);
    run.put("plain", "value").now_or_never().unwrap().unwrap();
    run.put("timed", "value")
        .ttl(hour)
        .now_or_never()
        .unwrap()
        .unwrap();

    let allocations = measure(|| {
        for (key, exists) in [("plain", true), ("timed", true), ("missing", false)] {
            let entry = run.get(key).now_or_never().unwrap().unwrap();
            assert_eq!(entry.is_some_and(|entry| entry.value() == "value"), exists);
        }
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_get_allocates_nothing_at_any_size() {
    let cluster = kv_memory::open().cluster();
    for size in 0..100 {
        let value = vec![7; size];
        cluster.put("k", &value).now_or_never().unwrap().unwrap();
        let allocations = measure(|| {
            let entry = cluster.get("k").now_or_never().unwrap().unwrap();
            assert_eq!(entry.unwrap().value(), &value);
        });
        assert_eq!(allocations.count_total, 0, "{size} bytes");
    }
}

#[test]
fn dropping_the_store_frees_everything() {
    let fill = || {
        let cluster = kv_memory::open().cluster();
        for number in 0..1000 {
            cluster
                .put(&format!("{:040}", number % 300), "value")
                .now_or_never()
                .unwrap()
                .unwrap();
        }
    };
    // The first run also sets up what lives as long as the process.
    fill();
    let allocations = measure(fill);
    assert!(allocations.bytes_max > 0);
    assert_eq!(allocations.bytes_current, 0);
}

#[test]
fn deleting_the_entries_gives_their_memory_back() {
    let options = kv_core::Options::new().history(kv_core::HistoryLimits::new(1, 1));
    let cluster = kv_memory::Builder::new().options(options).open().cluster();
    let keys: Vec<_> = (0..100_000).map(|number: u32| number.to_string()).collect();
    let allocations = measure(|| {
        for key in &keys {
            cluster.put(key, "value").now_or_never().unwrap().unwrap();
        }
        for key in &keys {
            assert!(cluster.delete(key).now_or_never().unwrap().unwrap());
        }
    });
    assert!(
        allocations.bytes_current * 100 < allocations.bytes_max as i64,
        "{allocations:?}"
    );
}
