use crate::link::{Events, Fate};
use crate::steps::*;
use kv_lock::{Election, Leadership, Observer};
use tokio::time::{Instant, sleep, timeout};

async fn next_leader(observer: &mut Observer) -> String {
    match observer.recv().await {
        Leadership::Leader(leader) => leader.payload().to_str().unwrap().to_owned(),
        other => format!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn an_observer_that_reconnects_reports_the_present_leader_and_no_former_one() {
    for (fault, noticed_within) in [(Fate::Refused, secs(1)), (Fate::Hangs, secs(6))] {
        let store = kv_memory::open();
        let election = Election::new(job(&store)).unwrap();
        let (link, lock) = remote_job(&store);
        let mut observer = Election::new(lock).unwrap().observe();
        let mut office = election.campaign("a").await.unwrap();
        assert_eq!(next_leader(&mut observer).await, "a");

        link.set(fault);
        let cut = Instant::now();
        assert_eq!(next_leader(&mut observer).await, "Unknown");
        assert_about(cut.elapsed(), noticed_within);
        for candidate in ["b", "c", "d"] {
            office.release().await.unwrap();
            office = election.campaign(candidate).await.unwrap();
        }
        link.set(Fate::Served);
        assert_eq!(next_leader(&mut observer).await, "d");
        assert!(timeout(TTL * 3, observer.recv()).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn an_observer_hears_of_a_change_at_once_and_within_a_second_if_the_event_is_lost() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    let election = Election::new(lock).unwrap();
    let mut observer = election.observe();
    assert_eq!(observer.recv().await, Leadership::Vacant);

    let started = Instant::now();
    lease_of(&election.candidate("a").ttl(ms(2500)).unwrap()).await;
    assert_eq!(next_leader(&mut observer).await, "a");
    assert_about(started.elapsed(), ms(0));
    assert_eq!(observer.recv().await, Leadership::Vacant);
    assert_about(started.elapsed(), ms(2500));

    link.set_events(Events::Dropped);
    let _office = election.campaign("b").await.unwrap();
    assert_eq!(next_leader(&mut observer).await, "b");
    assert_about(started.elapsed(), ms(3500));
}

#[tokio::test(start_paused = true)]
async fn a_candidate_that_must_queue_is_never_seen_as_the_leader() {
    let store = kv_memory::open();
    let candidate = Election::new(job(&store)).unwrap().candidate("a");
    let office = candidate.acquire().await.unwrap();
    let (link, slow) = remote_job(&store);
    queue(&slow).await;
    link.set_events(Events::Held);
    office.release().await.unwrap();

    let mut watch = store.watch(kv_core::ScopeKind::Namespace).await.unwrap();
    assert!(candidate.try_acquire().await.unwrap().is_none());
    assert!(timeout(ms(5), watch.recv()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_payload_of_any_bytes_survives_renewal() {
    let election = Election::new(job(&kv_memory::open())).unwrap();
    let payload = b"\n\xff{\"line\n\0".as_slice();
    let _office = election.campaign(payload).await.unwrap();
    sleep(TTL * 2).await;
    assert_eq!(election.leader().await.unwrap().unwrap().payload(), payload);
}

#[tokio::test(start_paused = true)]
async fn a_payload_is_either_refused_before_any_request_or_can_be_renewed() {
    let mut accepted = 0;
    for size in (999_700..=1_000_000).step_by(5) {
        let (link, lock) = remote_job(&kv_memory::open());
        let election = Election::new(lock.owner("\0\"\n")).unwrap();
        match election.campaign(vec![0; size]).await {
            Ok(office) => {
                sleep(TTL).await;
                assert!(office.is_held(), "{size} bytes could not be renewed");
                accepted += 1;
            }
            Err(error) => {
                assert!(error.to_string().contains("limit is 999800"), "{error}");
                assert_eq!(link.take_work(), 0);
            }
        }
    }
    assert_eq!(accepted, 18);
}

#[test]
fn a_semaphore_cannot_decide_an_election() {
    assert!(Election::new(job(&kv_memory::open()).limit(2).unwrap()).is_err());
}
