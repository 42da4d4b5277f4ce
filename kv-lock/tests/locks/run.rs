//! `Lock::run` and `Election::lead_until`.

use crate::link::Fate;
use crate::steps::*;
use kv_lock::{Election, Token};
use std::cell::RefCell;
use std::future::pending;
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn run_has_released_when_it_returns_even_if_the_work_failed() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    link.set(Fate::SlowRequest(ms(10)));
    let failed = lock.run(|token| async move { Err::<(), Token>(token) });
    failed.await.unwrap().unwrap_err();
    assert_eq!(keys(&store).await, Vec::<String>::new());
}

#[tokio::test(start_paused = true)]
async fn run_fails_if_the_lock_was_lost_before_the_work_ended() {
    let lock = job(&kv_memory::open());
    for goes_on in [ms(0), secs(3600)] {
        let work = async {
            lock.force_release().await.unwrap();
            sleep(goes_on).await;
            assert!(goes_on.is_zero(), "the work was not stopped");
        };
        let error = lock.run(|_| work).await.unwrap_err();
        assert!(error.to_string().contains("broken"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_candidate_leads_again_after_a_loss_or_an_outage_and_resigns_when_stopped() {
    let store = kv_memory::open();
    let (link, lock) = remote_job(&store);
    let (election, terms) = (Election::new(lock).unwrap(), RefCell::new(Vec::new()));
    link.set(Fate::Refused);
    let troubles = async {
        for (terms_so_far, fate) in [(0, Fate::Served), (1, Fate::Refused), (1, Fate::Served)] {
            sleep(TTL * 2).await;
            assert_eq!(terms.borrow().len(), terms_so_far);
            link.set(fate);
        }
        sleep(secs(2)).await;
        job(&store).force_release().await.unwrap();
        sleep(secs(2)).await;
    };
    let lead = |term| {
        terms.borrow_mut().push(term);
        pending::<()>()
    };
    assert_eq!(
        election.lead_until("a", troubles, lead).await.unwrap(),
        None
    );
    assert!(terms.borrow().len() == 3 && terms.borrow().is_sorted());
    assert_eq!(election.leader().await.unwrap(), None);

    let once = election.lead_until("a", pending::<()>(), |_| async { 7 });
    assert_eq!(once.await.unwrap(), Some(7));
    assert_eq!(election.leader().await.unwrap(), None);
}
