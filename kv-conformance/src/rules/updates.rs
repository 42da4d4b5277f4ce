//! W8: read, change and write back.

use super::prelude::*;
use kv_core::backend::{Committed, Inner, Layer, Reply, Transaction};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub(super) const RULES: &[Rule] = rules![
    w8_every_update_counts_once_and_keeps_the_deadline,
    w8_tasks_on_one_handle_take_turns,
    w8_a_lost_reply_never_applies_a_change_twice,
    w8_an_update_that_always_loses_ends_by_the_timeout,
];

async fn push(scoped: &ScopedStore, number: usize) -> Result<Vec<usize>> {
    let push = |list: Option<Vec<usize>>| [list.unwrap_or_default(), vec![number]].concat();
    scoped.update_json("list", push).await
}

async fn w8_every_update_counts_once_and_keeps_the_deadline(cx: &Context) -> Verdict {
    let handles = [job(&cx.open().await?), job(&cx.open().await?)];
    handles[0].put("list", "[]").ttl(HOUR).await?;
    let deadline = entry_of(&handles[0], "list").await?.expires_at();
    in_parallel((0..40).map(|number| {
        let scoped = handles[number % 2].clone();
        async move { Ok(push(&scoped, number).await?) }
    }))
    .await?;

    let refusal = |_: Option<&Value>| Err::<Value, _>(Error::invalid("no"));
    let gave_up = handles[0].try_update("list", refusal).await;
    refused(gave_up, ErrorKind::InvalidInput, "an update that gives up")?;
    let entry = entry_of(&handles[0], "list").await?;
    let mut list: Vec<usize> = entry.value().json()?;
    list.sort_unstable();
    ensure_eq!(list, Vec::from_iter(0..40), "the updates that survived");
    ensure_eq!(entry.expires_at(), deadline, "the deadline");
    Ok(())
}

async fn w8_tasks_on_one_handle_take_turns(cx: &Context) -> Verdict {
    let (store, runs) = (cx.open().await?, AtomicUsize::new(0));
    let update = async |_| {
        let change = |_: Option<&Value>| runs.fetch_add(1, Relaxed).to_string();
        job(&store).update("key", change).await
    };
    in_bulk((0..30).map(update)).await?;
    ensure_eq!(runs.into_inner(), 30, "how often 30 changes ran");
    Ok(())
}

/// Loses the first write, or the reply to it.
#[derive(Debug)]
struct Loss {
    arrives: bool,
    has_struck: AtomicBool,
}

impl Layer for Loss {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        if self.has_struck.swap(true, Relaxed) {
            return inner.commit(scope, transaction);
        }
        Reply::later(async move {
            if self.arrives {
                inner.commit(scope, transaction).await?;
            }
            Err(Error::new(ErrorKind::OutcomeUnknown, "no reply came"))
        })
    }
}

async fn w8_a_lost_reply_never_applies_a_change_twice(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let lossy = |arrives| {
        let has_struck = AtomicBool::new(false);
        job(&Loss {
            arrives,
            has_struck,
        }
        .over(&store))
    };
    for number in [1, 2] {
        let unsure = push(&lossy(true), number).await;
        refused(unsure, ErrorKind::OutcomeUnknown, "a lost reply")?;
    }
    let sent_again = push(&lossy(false), 3).await?;
    ensure_eq!(sent_again, [1, 2, 3], "the list after a lost request");
    Ok(())
}

async fn w8_an_update_that_always_loses_ends_by_the_timeout(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let contested = Rival("key").over(&store);
    let mut timeout = ms(100);
    // On a busy machine, any one request may miss so short a deadline.
    let lost_the_race = async || {
        timeout *= 2;
        let hurried = job(&contested.with_timeout(timeout));
        match hurried.update("key", |_| "ours").await {
            Ok(_) => fail!("an update won against a rival that always comes first"),
            Err(error) if error.is_transient() => Ok(error.kind() == ErrorKind::Conflict),
            Err(error) => Err(error.into()),
        }
    };
    cx.eventually("a conflict", lost_the_race).await
}
