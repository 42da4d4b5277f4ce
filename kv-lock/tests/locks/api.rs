//! What callers rely on in the types, and what operations tell a tracing subscriber.

use crate::link::Fate;
use crate::steps::*;
use kv_lock::{Election, Fenced, Lease, Lock, Loss, Monitor, Release, Renewal, Status};
use std::fmt::{Debug, Write};
use std::future::pending;
use std::sync::{Arc, Mutex};
use tokio::time::sleep;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

fn is_a_handle<T: Clone + Debug + Send + Sync + 'static>() {}

#[tokio::test(flavor = "multi_thread")]
async fn handles_and_futures_move_between_threads() {
    is_a_handle::<(Lock, Election, Fenced, Lease, Monitor, Status)>();
    let every_call = async {
        let store = kv_memory::open();
        let (lock, fenced) = (job(&store), Fenced::new(&store.cluster(), "value")?);
        let guard = lock.acquire_until(pending::<()>()).await?.unwrap();
        assert!(lock.acquire_within(ms(0)).await?.is_none());
        assert!(lock.try_acquire().await?.is_none() && !lock.check().await?.is_idle());
        assert_eq!(
            kv_lock::list(&store, "executions").await?,
            [lock.status().await?]
        );
        assert!(fenced.stamp(guard.token()).await?.is_accepted());
        let write = guard.while_held(fenced.write(guard.token(), "1"));
        assert!(write.await??.is_accepted() && fenced.read().await?.is_some());

        let lease = guard.detach().await;
        assert_eq!(lease.renew(&store).await?, Renewal::Renewed);
        assert_eq!(lease.release(&store).await?, Release::Released);

        lock.run(|_| sleep(ms(0))).await?;
        let election = Election::new(lock.clone())?;
        election
            .lead_until("a", pending::<()>(), |_| sleep(ms(0)))
            .await?;
        let office = election.campaign("a").await?;
        election.observe().recv().await;
        assert!(lock.force_release().await? && election.leader().await?.is_none());
        assert_eq!(office.release().await?.to_string(), "expired");
        anyhow::Ok(())
    };
    tokio::spawn(every_call).await.unwrap().unwrap();
}

/// Keeps the fields of every span and event, one to a line.
#[derive(Clone, Default)]
struct Transcript(Arc<Mutex<String>>);

impl Transcript {
    /// Records what this thread traces until the second part is dropped.
    fn start() -> (Self, impl Sized) {
        let transcript = Self::default();
        // With one subscriber, tracing lets whichever thread first meets a span decide for all.
        let second = tracing::Dispatch::new(Self::default());
        let subscribed = tracing::subscriber::set_default(transcript.clone());
        (transcript, (subscribed, second))
    }

    fn note(&self, field: &Field, value: &dyn Debug) {
        writeln!(self.0.lock().unwrap(), "{field}={value:?}").unwrap();
    }
}

impl Subscriber for Transcript {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        writeln!(self.0.lock().unwrap(), "span {}", span.metadata().name()).unwrap();
        span.record(&mut |field: &Field, value: &dyn Debug| self.note(field, value));
        Id::from_u64(1)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| self.note(field, value));
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[tokio::test(start_paused = true)]
async fn spans_name_the_operation_and_the_lock_but_no_payload_or_lease() {
    let (transcript, _recording) = Transcript::start();
    let election = Election::new(job(&kv_memory::open())).unwrap();
    let office = election.campaign("hunter2").await.unwrap();
    let lease = office.lease().to_string();
    sleep(TTL / 2).await;
    office.release().await.unwrap();

    let text = transcript.0.lock().unwrap();
    for operation in ["acquire", "renew", "release"] {
        let span = format!("operation={operation:?}\nnamespace=\"executions\"\nid=\"job\"\n");
        assert!(text.contains(&span), "{text}");
    }
    let (_, nonce) = lease.rsplit_once('.').unwrap();
    assert!(!text.contains("hunter2") && !text.contains(nonce), "{text}");
}

#[tokio::test]
async fn a_stores_operations_have_spans_that_show_keys_but_no_values() {
    let (transcript, _recording) = Transcript::start();
    let cluster = kv_memory::open().cluster();
    cluster.put("password", "hunter2").await.unwrap();
    cluster.get("password").await.unwrap();
    cluster.reconcile("a/", [("b", "hunter2")]).await.unwrap();
    cluster.clear("a/").await.unwrap();

    let text = transcript.0.lock().unwrap();
    for expected in [
        "span request\noperation=\"put\"",
        "span request\noperation=\"get\"",
        "key=\"password\"",
        "span reconcile\n",
        "span list\n",
        "span clear\n",
    ] {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
    assert!(!text.contains("hunter2"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn every_loss_is_logged_once_whoever_notices_it_first() {
    let (transcript, _recording) = Transcript::start();
    let logged = |loss: Loss| {
        transcript
            .0
            .lock()
            .unwrap()
            .matches(&loss.to_string())
            .count()
    };
    let (link, lock) = remote_job(&kv_memory::open());
    let pool = lock.clone().limit(20).unwrap();
    let mut holders = Vec::new();
    for _ in 0..20 {
        let guard = pool.acquire().await.unwrap();
        holders.push(async move { guard.while_held(pending::<()>()).await });
    }
    link.set(Fate::Refused);
    futures::future::join_all(holders).await;
    link.set(Fate::Served);
    sleep(TTL).await;
    assert_eq!(logged(Loss::Lapsed), 20);

    for (losses, notices) in [(1, true), (2, false)] {
        let guard = lock.acquire().await.unwrap();
        lock.force_release().await.unwrap();
        if notices {
            guard.lost().await;
        }
        assert_eq!(guard.release().await.unwrap(), Release::Expired);
        assert_eq!(logged(Loss::Removed), losses);
    }
    lock.acquire().await.unwrap().release().await.unwrap();
    assert_eq!(logged(Loss::GivenUp), 0);
}

#[tokio::test]
async fn a_token_fences_a_transaction() {
    let store = kv_memory::open();
    let (lock, state) = (job(&store), store.cluster());
    let former = lease_of(&lock).await.token();
    lock.force_release().await.unwrap();
    let current = lease_of(&lock).await.token();
    for (token, is_applied) in [(former, true), (current, true), (former, false)] {
        let write = state.transaction().fenced_by("fence", token).put("a", "1");
        assert_eq!(write.await.unwrap().is_applied(), is_applied);
    }
}
