//! Lease text, and what locks and fenced values store.

use crate::steps::*;
use kv_core::{ErrorKind, Scope, ScopedStore, Store};
use kv_lock::{
    Election, Fenced, Fencing, Lease, Lock, MAX_ID_BYTES, MAX_NAMESPACE_BYTES, Release, Renewal,
    Token, is_lock_scope, reset_stamp,
};
use proptest::collection::vec;
use proptest::prelude::*;

const RECORD: &str = r#"kv-lock/1 {"nonce":[1,2],"owner":"node-a:7","limit":1,"token":41}"#;

fn raw(store: &Store) -> ScopedStore {
    store.scope(Scope::namespace("kv.lock.executions").unwrap())
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    runtime.unwrap().block_on(work)
}

fn part() -> impl Strategy<Value = String> {
    let text = prop_oneof!["[.:0-9a]{1,6}", "(?s).{1,40}"];
    text.prop_filter("it is blank", |text| !text.trim().is_empty())
}

/// `original` with one byte replaced, and perhaps cut short.
fn damaged(original: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let length = original.len();
    (0..length, any::<u8>(), 0..length * 2).prop_map(move |(at, byte, keep)| {
        let mut bytes = original.as_bytes().to_vec();
        bytes[at] = byte;
        bytes.truncate(keep);
        bytes
    })
}

proptest! {
    #[test]
    fn lease_text_is_shell_safe_and_reads_back_only_when_whole(
        namespace in part(), id in part(), limit in 1..20_u32, millis in 1..3_000_000_000_000_u64,
    ) {
        let lease = block_on(async {
            let lock = Lock::in_namespace(&kv_memory::open(), &namespace, &id).unwrap();
            lease_of(&lock.limit(limit).unwrap().ttl(ms(millis)).unwrap()).await
        });
        let text = lease.to_string();
        prop_assert!(text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it)));
        prop_assert_eq!(&text.parse::<Lease>().unwrap(), &lease);
        prop_assert_eq!(&format!("\u{feff} {text}\r\n").parse::<Lease>().unwrap(), &lease);
        prop_assert_eq!(&serde_json::from_str::<Lease>(&format!("{text:?}")).unwrap(), &lease);
        prop_assert!((0..text.len()).all(|cut| text[..cut].parse::<Lease>().is_err()));
        prop_assert!(text.replacen("l1", "l2", 1).parse::<Lease>().is_err());
    }

    #[test]
    fn damaged_lease_text_is_an_error_or_a_lease(
        bytes in damaged("l1.ab.ZXhlY3V0aW9ucw.am9i.x.41.5000.00000000000000010000000000000002"),
    ) {
        match String::from_utf8_lossy(&bytes).parse::<Lease>() {
            Ok(lease) => prop_assert_eq!(lease.to_string().parse::<Lease>().unwrap(), lease),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
        }
    }

    #[test]
    fn locks_with_any_names_owners_and_payloads_stay_apart_and_read_back(
        locks in proptest::collection::btree_map(part(), (".*", vec(any::<u8>(), 0..20)), 1..8),
    ) {
        block_on(async {
            let store = kv_memory::open();
            for (id, (owner, payload)) in &locks {
                let election = Election::new(Lock::new(&store, id).unwrap().owner(owner)).unwrap();
                let lease = lease_of(&election.candidate(payload.clone())).await;
                assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
                let leader = election.leader().await.unwrap().unwrap();
                assert_eq!((leader.owner(), leader.term()), (owner.as_str(), lease.token()));
                assert_eq!(leader.payload(), payload);
            }
            let listed = kv_lock::list(&store, "executions").await.unwrap();
            assert!(listed.iter().map(|it| it.name().id()).eq(locks.keys()));
        });
    }

    #[test]
    fn a_damaged_record_is_never_taken_for_a_free_lock(bytes in damaged(RECORD)) {
        // Another digit there is a semaphore's limit, which rightly gives way.
        let is_semaphore = |it: &[u8]| it.starts_with(b"limit\":") && matches!(it[7], b'2'..=b'9');
        prop_assume!(!bytes.windows(8).any(is_semaphore));
        block_on(async {
            let store = kv_memory::open();
            raw(&store).put("held.3.job", &bytes).await.unwrap();
            match job(&store).check().await {
                Ok(check) => assert!(!check.is_idle()),
                Err(error) => {
                    assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported));
                }
            }
            assert_eq!(records(&store).await[0].value(), &bytes);
        });
    }

    #[test]
    fn a_fenced_value_keeps_the_write_with_the_highest_token(
        writes in vec((prop_oneof![0..5_u64, any::<u64>()], vec(any::<u8>(), 0..20)), 1..10),
    ) {
        block_on(async {
            let fenced = Fenced::new(&kv_memory::open().cluster(), "key").unwrap();
            let mut kept = (Token::new(0), Vec::new());
            for (token, value) in writes {
                let (token, highest) = (Token::new(token), kept.0);
                let outcome = fenced.write(token, &value).await.unwrap();
                if token >= highest {
                    assert_eq!(outcome, Fencing::Accepted(()));
                    kept = (token, value);
                } else {
                    assert_eq!(outcome, Fencing::Refused { highest });
                }
                assert_eq!(fenced.read().await.unwrap().unwrap(), kept.1);
            }
        });
    }
}

#[tokio::test]
async fn a_record_and_a_lease_of_the_first_version_still_work() {
    let store = kv_memory::open();
    raw(&store)
        .put("held.3.job", RECORD)
        .ttl(TTL)
        .await
        .unwrap();
    let id = store.id();
    let text = format!("l1.{id}.ZXhlY3V0aW9ucw.am9i.x.41.5000.{:016}{:016}", 1, 2);
    let lease: Lease = text.parse().unwrap();
    assert_eq!((lease.token().get(), lease.ttl()), (41, secs(5)));
    assert!(!format!("{lease:?}").contains("00000002"));

    assert_eq!(lease.renew(&store).await.unwrap(), Renewal::Renewed);
    let stored = &records(&store).await[0];
    assert!(is_lock_scope(stored.scope()) && stored.value() == RECORD);
    let forged: Lease = text.replace("0002", "0003").parse().unwrap();
    assert_eq!(forged.release(&store).await.unwrap(), Release::NotOwned);
    assert_eq!(lease.release(&store).await.unwrap(), Release::Released);
}

#[tokio::test]
async fn breaking_removes_a_damaged_record_but_not_one_of_a_newer_version() {
    let store = kv_memory::open();
    let (raw, lock) = (raw(&store), job(&store));
    raw.put("held.3.job", "kv-lock/2 ?").await.unwrap();
    for error in [lock.acquire().await.err(), lock.force_release().await.err()] {
        assert_eq!(error.unwrap().kind(), ErrorKind::Unsupported);
    }
    assert_eq!(records(&store).await[0].value(), "kv-lock/2 ?");

    for damaged in ["junk", "", &RECORD.replace(":1,", ":0,")] {
        raw.put("held.3.job", damaged).await.unwrap();
        assert_eq!(lock.acquire().await.unwrap_err().kind(), ErrorKind::Corrupt);
        assert!(lock.force_release().await.unwrap());
        assert!(lock.check().await.unwrap().is_idle());
    }
}

#[tokio::test(start_paused = true)]
async fn breaking_repairs_a_damaged_queue_and_leaves_its_waiters_in_place() {
    let store = kv_memory::open();
    let (raw, lock) = (raw(&store), job(&store));
    for damaged in ["junk", "9223372036854775807"] {
        raw.put("tail.3.job", damaged).await.unwrap();
        assert_eq!(lock.acquire().await.unwrap_err().kind(), ErrorKind::Corrupt);
        assert!(!lock.force_release().await.unwrap());
        lock.acquire().await.unwrap().release().await.unwrap();
    }

    raw.put("tail.3.job", "1").await.unwrap();
    raw.put("wait.3.job.1", "junk").await.unwrap();
    let (first, second) = (queue(&lock).await, queue(&lock).await);
    assert_eq!(lock.status().await.unwrap_err().kind(), ErrorKind::Corrupt);
    lock.force_release().await.unwrap();
    settle().await;
    assert_eq!((first.is_finished(), second.is_finished()), (true, false));
    assert_eq!(lock.status().await.unwrap().waiters(), 1);
}

#[tokio::test]
async fn a_fence_adopts_a_plain_value_and_its_stamp_can_be_reset() {
    let scoped = kv_memory::open().cluster();
    let stored = async || scoped.get("key").await.unwrap().unwrap().into_value();
    let fenced = Fenced::new(&scoped, "key").unwrap();
    scoped.put("key", "plain\n").await.unwrap();
    assert_eq!(reset_stamp(&stored().await), None);

    let read = fenced.stamp(Token::new(9)).await.unwrap();
    assert_eq!(read, Fencing::Accepted(Some("plain\n".into())));
    assert_eq!(stored().await, "kv-fence/1 9\nplain\n");
    assert_eq!(
        reset_stamp(&stored().await).unwrap(),
        b"kv-fence/1 0\nplain\n"
    );

    for (unusable, kind) in [
        ("kv-fence/2 9\n", ErrorKind::Unsupported),
        ("kv-fence/1 nine\n", ErrorKind::Corrupt),
    ] {
        scoped.put("key", unusable).await.unwrap();
        let error = fenced.write(Token::new(10), "").await.unwrap_err();
        assert_eq!((error.kind(), stored().await), (kind, unusable.into()));
    }
}

#[test]
fn names_and_ttls_past_their_limits_are_refused_with_the_limit() {
    let store = kv_memory::open();
    let (namespace, id) = (
        "n".repeat(MAX_NAMESPACE_BYTES + 1),
        "i".repeat(MAX_ID_BYTES + 1),
    );
    for (refused, limit) in [
        (Lock::in_namespace(&store, &namespace, "id"), "200"),
        (Lock::new(&store, &id), "400"),
        (job(&store).ttl(secs(0)), "100 years"),
        (job(&store).ticket_ttl(secs(61)), "60s"),
    ] {
        assert!(refused.unwrap_err().to_string().contains(limit));
    }
}

#[tokio::test]
async fn a_record_that_was_renewed_without_its_time_has_none() {
    let store = kv_memory::open();
    raw(&store).put("held.3.job", RECORD).await.unwrap();
    let status = job(&store).status().await.unwrap();
    let holder = status.holder().unwrap();
    assert_eq!((holder.owner(), holder.since()), ("node-a:7", None));
}
