//! What workers and operators ask beside reads and writes: A5, W9, T5 and F6.

use super::prelude::*;
use futures::FutureExt;
use std::pin::pin;

pub(super) const RULES: &[Rule] = rules![
    a5_the_scopes_are_those_with_live_entries,
    w9_a_typed_entry_has_the_revision_for_a_swap,
    w9_a_wait_gives_its_exact_key_however_briefly_it_exists,
    t5_a_default_ttl_covers_each_write_without_a_setter,
    f6_a_healthy_store_answers_a_ping_and_closes_after_its_cleanups,
];

async fn a5_the_scopes_are_those_with_live_entries(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let mut expected = vec![
        Scope::workflow("a")?,
        Scope::execution("a")?,
        Scope::cluster(),
    ];
    for scope in expected.iter().chain([&Scope::namespace("a")?]) {
        fill(&store.scope(scope.clone()), &["one", "two"]).await?;
    }
    put_overdue(&store.scope(Scope::execution("over")?), "key", "").await?;
    expected.sort();
    ensure_eq!(store.scopes().await?, expected, "the scopes");
    Ok(())
}

async fn w9_a_typed_entry_has_the_revision_for_a_swap(cx: &Context) -> Verdict {
    let job = job(&cx.open().await?);
    ensure_eq!(job.get_typed::<u8>("key").await?, None, "an absent key");
    let revision = job.put_json("key", &[1, 2]).ttl(HOUR).await?;
    let typed = job.get_typed::<Vec<u8>>("key").await?;
    let seen = typed.map(|it| (it.value, it.revision, it.expires_at));
    let deadline = entry_of(&job, "key").await?.expires_at();
    ensure_eq!(seen, Some((vec![1, 2], revision, deadline)), "the entry");
    refused(
        job.get_typed::<bool>("key").await,
        ErrorKind::Decode,
        "another type",
    )?;
    Ok(())
}

async fn w9_a_wait_gives_its_exact_key_however_briefly_it_exists(cx: &Context) -> Verdict {
    let (waiter, writer) = (job(&cx.open().await?), job(&cx.open().await?));
    writer.put("there", "1").await?;
    let there = cx.within("the wait", waiter.wait_for("there")).await??;
    ensure_eq!(
        there,
        entry_of(&writer, "there").await?,
        "an entry that exists"
    );

    let flicker = async {
        loop {
            writer.put("key2", "other").await?;
            let _ = writer
                .put("key", "brief")
                .expires_at(Timestamp::from_micros(1))
                .await?;
            sleep(ms(5)).await;
        }
    };
    let entry = tokio::select! {
        entry = cx.within("the wait", waiter.wait_for("key")) => entry??,
        failed = flicker => return failed,
    };
    ensure_eq!(entry.value(), "brief", "the value");
    Ok(())
}

async fn t5_a_default_ttl_covers_each_write_without_a_setter(cx: &Context) -> Verdict {
    let plain = job(&cx.open().await?);
    refused(
        plain.with_default_ttl(Duration::ZERO),
        ErrorKind::InvalidInput,
        "no TTL",
    )?;
    let run = plain.with_default_ttl(HOUR)?;
    fill(&plain, &["touched"]).await?;
    plain.increment("counted").ttl(HOUR * 9).await?;

    run.put("put", "").await?;
    run.increment("counted").await?;
    run.update("updated", |_| "").await?;
    run.reconcile("re.", [("conciled", "")]).await?;
    let _ = run.transaction().put("in-one", "").await?;
    let _ = run.transaction().increment("added").await?;
    let _ = run.transaction().touch("touched").await?;
    let _ = run.transaction().fenced_by("fence", 7_u64).await?;
    run.put("own", "").ttl(HOUR * 2).await?;
    run.put("lasting", "").no_ttl().await?;

    let items = plain.list("").to_vec().await?;
    ensure_eq!(items.len(), 10, "the number of keys");
    for item in items {
        let ttl = match item.key() {
            "fence" | "lasting" => None,
            "own" => Some(HOUR * 2),
            _ => Some(HOUR),
        };
        let expected = ttl.map(|ttl| item.entry().written_at().saturating_add(ttl));
        ensure_eq!(
            item.entry().expires_at(),
            expected,
            "the deadline of {}",
            item.key()
        );
    }
    Ok(())
}

async fn f6_a_healthy_store_answers_a_ping_and_closes_after_its_cleanups(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    store.ping().await?;
    ensure_eq!(
        store.connection().state(),
        ConnectionState::Connected,
        "the state"
    );

    let (go, gate) = tokio::sync::oneshot::channel::<()>();
    let cleaner = job(&store);
    store.read_only().spawn_cleanup(async move {
        let _ = gate.await;
        let _ = cleaner.put("cleaned", "").await;
    });
    let mut closing = pin!(store.close());
    ensure!(
        closing.as_mut().now_or_never().is_none(),
        "it closed before its cleanup"
    );
    drop(go);
    cx.within("the store to close", closing).await?;
    entry_of(&job(&cx.open().await?), "cleaned").await.map(drop)
}
