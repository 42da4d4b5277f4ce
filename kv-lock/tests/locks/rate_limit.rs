//! `RateLimit`.

use crate::steps::*;
use kv_core::ErrorKind;
use kv_lock::{Admission, RateLimit};
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn a_refusal_gives_the_rest_of_the_window_however_long_ago_it_filled() {
    let rate = RateLimit::new(&kv_memory::open().cluster(), 2, secs(60)).unwrap();
    assert!(rate.admit_many("a", 2).await.unwrap().is_allowed());
    let mut rest = secs(60);
    // The second pause is shorter than a reading of the store's clock lasts.
    for pause in [secs(20), ms(300), secs(39)] {
        sleep(pause).await;
        rest -= pause;
        let Admission::Refused { retry_after } = rate.admit("a").await.unwrap() else {
            panic!("a full window admitted a call");
        };
        assert_about(retry_after, rest);
    }
    sleep(rest).await;
    let fresh = rate.admit("a").await.unwrap();
    assert_eq!(fresh, Admission::Allowed { remaining: 1 });
}

#[tokio::test]
async fn what_no_wait_would_cure_is_an_error() {
    let counts = kv_memory::open().cluster();
    for (limit, window) in [(0, secs(1)), (1, secs(0))] {
        let error = RateLimit::new(&counts, limit, window).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    counts.put("text", "hello").await.unwrap();
    counts.put("endless", "3").await.unwrap();
    let rate = RateLimit::new(&counts, 3, secs(1)).unwrap();
    for (key, cost, kind, words) in [
        ("a", 0, ErrorKind::InvalidInput, "from 1 to the limit of 3"),
        ("a", 4, ErrorKind::InvalidInput, "from 1 to the limit of 3"),
        ("", 1, ErrorKind::InvalidInput, "key"),
        ("text", 1, ErrorKind::NotAnInteger, "is no count"),
        ("endless", 1, ErrorKind::InvalidInput, "never expires"),
    ] {
        let error = rate.admit_many(key, cost).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
}
