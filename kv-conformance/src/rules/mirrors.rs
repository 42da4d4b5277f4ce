//! E7: copies of keys that follow the store.

use super::locks::faults::Line;
use super::prelude::*;
use kv_core::backend::Layer;
use kv_events::{Follow, Followed, Mirror, View};

pub(super) const RULES: &[Rule] = rules![
    e7_a_mirror_shows_only_states_that_the_keys_had,
    e7_a_mirror_is_stale_while_it_is_cut_off,
    e7_following_one_key_lists_nothing,
];

fn text<'a>(view: &'a View, key: &str) -> Option<&'a str> {
    view.get(key)?.value().to_str().ok()
}

async fn e7_a_mirror_shows_only_states_that_the_keys_had(cx: &Context) -> Verdict {
    const ROUNDS: i64 = 30;
    let (writer, reader) = (job(&cx.open().await?), job(&cx.open().await?));
    // Without transactions, `pair.a` is at most one ahead.
    let slack = i64::from(cx.refuses_several_keys());
    let write = async {
        for _ in 0..ROUNDS {
            if cx.refuses_several_keys() {
                writer.increment("pair.a").await?;
                writer.increment("pair.z").await?;
            } else {
                let both = writer.transaction().increment("pair.a").increment("pair.z");
                ensure!(both.await?.is_applied(), "a write was rejected");
            }
        }
        Ok(())
    };
    let read = async {
        let mut mirror = cx
            .within("a mirror", Mirror::prefix(&reader, "pair."))
            .await??;
        let mut view = mirror.view();
        loop {
            let count = |key| view.get_json::<i64>(key).map(Option::unwrap_or_default);
            let (first, last) = (count("pair.a")?, count("pair.z")?);
            let is_whole = (last..=last + slack).contains(&first);
            ensure!(is_whole, "a view showed {first} beside {last}");
            if last == ROUNDS {
                return Ok(());
            }
            view = cx.within("a change", mirror.changed()).await?;
        }
    };
    tokio::try_join!(write, read).map(drop)
}

async fn e7_a_mirror_is_stale_while_it_is_cut_off(cx: &Context) -> Verdict {
    let (scoped, line) = (job(&cx.open().await?), Line::default());
    fill(&scoped, &["kept", "removed"]).await?;
    let remote = line.clone().over(&open_in_a_hurry(cx, ms(1000)).await?);
    let mut started = None;
    let start = async || {
        started = Mirror::prefix(&job(&remote), "").await.ok();
        Ok(started.is_some())
    };
    cx.eventually("a mirror", start).await?;
    let mut mirror = started.ok_or(crate::Failure::new("no mirror"))?;

    line.cut();
    scoped.delete("removed").await?;
    scoped.put("added", "").await?;
    while !mirror.is_stale() {
        cx.within("staleness", mirror.changed()).await?;
    }
    let keys = |view: View| Vec::from_iter(view.iter().map(|(key, _)| key.to_owned()));
    ensure_eq!(keys(mirror.view()), ["kept", "removed"], "the stale view");
    line.mend();
    while mirror.is_stale() {
        cx.within("freshness", mirror.changed()).await?;
    }
    ensure_eq!(keys(mirror.view()), ["added", "kept"], "the fresh view");
    Ok(())
}

async fn e7_following_one_key_lists_nothing(cx: &Context) -> Verdict {
    let line = Line::default();
    let cluster = line.clone().over(&cx.open().await?).cluster();
    fill(&cluster, &["app", "apple"]).await?;
    for scopes in [ScopeSet::from(Scope::cluster()), ScopeKind::Cluster.into()] {
        let mut follow = Follow::start(cluster.store(), Filter::new(scopes).key("app")).await?;
        let seen = [follow.recv().await?, follow.recv().await?];
        let is_right =
            matches!(&seen, [Followed::Current(it), Followed::Ready] if it.key() == "app");
        ensure!(is_right, "the snapshot of one key: {seen:?}");
    }
    let mut mirror = cx
        .within("a mirror", Mirror::key(&cluster, "app"))
        .await??;
    ensure_eq!(text(&mirror.view(), "app"), Some("app"), "the value");
    cluster.put("apple", "new").await?;
    cluster.put("app", "new").await?;
    while text(&mirror.view(), "app") != Some("new") {
        cx.within("the new value", mirror.changed()).await?;
    }
    ensure_eq!(mirror.view().len(), 1, "the number of keys");
    ensure_eq!(line.listings(), 0, "the number of listings");
    Ok(())
}
