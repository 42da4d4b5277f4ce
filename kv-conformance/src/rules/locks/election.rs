//! K12: elections.

use super::faults::Line;
use super::steps::*;
use crate::rules::prelude::*;
use kv_core::backend::Layer;
use kv_lock::{Election, Leadership, Observer, Token};

pub(super) const RULES: &[Rule] = rules![
    k12_an_observer_sees_each_leader_and_vacancy_and_no_renewal,
    k12_an_observer_is_right_again_after_a_disconnect,
];

/// The term and payload in the next report that is not `Unknown`, or `None` for a vacancy.
async fn next_known(cx: &Context, observer: &mut Observer) -> Verdict<Option<(Token, Value)>> {
    let known = async {
        loop {
            match observer.recv().await {
                Leadership::Leader(it) => return Some((it.term(), it.payload().clone())),
                Leadership::Vacant => return None,
                Leadership::Unknown => {}
            }
        }
    };
    cx.within("the observer's report", known).await
}

async fn k12_an_observer_sees_each_leader_and_vacancy_and_no_renewal(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let election = Election::new(durable(&store, "job")?)?;
    let mut observer = Election::new(open_lock(cx).await?)?.observe();
    ensure_eq!(next_known(cx, &mut observer).await?, None, "the start");

    for (payload, expires) in [("node-a", false), ("node-b\n", true)] {
        let lease = election.campaign(payload).await?.detach().await;
        let leader = Some((lease.token(), payload.into()));
        ensure_eq!(next_known(cx, &mut observer).await?, leader, "the leader");
        let renew_and_end = async {
            for _ in 0..3 {
                let _ = lease.renew(&store).await?;
                sleep(ms(10)).await;
            }
            match expires {
                true => lease.with_ttl(ms(20))?.renew(&store).await.map(drop),
                false => lease.release(&store).await.map(drop),
            }
        };
        let (ended, next) = tokio::join!(renew_and_end, next_known(cx, &mut observer));
        ended?;
        ensure_eq!(next?, None, "the report after {payload:?}");
    }
    Ok(())
}

async fn k12_an_observer_is_right_again_after_a_disconnect(cx: &Context) -> Verdict {
    let (store, line) = (cx.open().await?, Line::default());
    let election = Election::new(open_lock(cx).await?)?;
    let mut office = election.campaign("first").await?;
    let hurried = store.options().clone().timeout(ms(1000));
    let remote = line
        .clone()
        .over(&Store::new(store.backend().clone(), hurried));
    let mut observer = Election::new(durable(&remote, "job")?)?.observe();
    next_known(cx, &mut observer).await?;

    line.cut();
    for payload in ["second", "third"] {
        office.release().await?;
        office = election.campaign(payload).await?;
    }
    let report = cx.within("the observer's doubt", observer.recv()).await?;
    ensure_eq!(report, Leadership::Unknown, "the report while cut off");
    line.mend();
    let leader = Some((office.token(), "third".into()));
    ensure_eq!(next_known(cx, &mut observer).await?, leader, "the leader");
    Ok(())
}
