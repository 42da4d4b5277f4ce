//! L1 to L3: listing and clearing.

use super::prelude::*;
use super::samples::{noise, odd_keys};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kv_core::backend::{Inner, Layer, Scan};
use std::collections::BTreeSet;

pub(super) const RULES: &[Rule] = rules![
    l1_a_prefix_is_plain_text_and_keys_come_in_byte_order,
    l1_a_listing_shows_the_entries_that_get_gives,
    l1_a_key_present_throughout_appears_exactly_once,
    l1_a_page_may_end_at_any_key,
    l1_a_long_run_of_dead_keys_does_not_end_a_listing,
    l1_a_failure_midway_is_an_error,
    l2_all_scopes_are_listed_and_namespaces_only_when_asked_for,
    l2_a_listing_pages_across_many_scopes,
    l2_clear_removes_exactly_what_list_shows,
    l3_a_small_listing_does_not_pay_for_a_large_bucket,
];

async fn l1_a_prefix_is_plain_text_and_keys_come_in_byte_order(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let keys = odd_keys();
    let mut shuffled = keys.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    #[rustfmt::skip]
    let prefixes = [
        "", "a", "A", "a.", "a.b", "a..", ".", "a:", "*", "a*", "a.*", ">", "a.>", "?", "[", "%",
        "a%", "_", "a_", "_k", "_kv.", "=", "=_", "\\", "\0", "a\0", " ", "e", "日", "\u{10ffff}",
        "absent", &"k".repeat(limits::MAX_KEY_BYTES),
    ];
    for scoped in [store.cluster(), job(&store)] {
        fill(&scoped, &shuffled).await?;
        for prefix in prefixes {
            let wanted = keys.iter().filter(|key| key.starts_with(prefix));
            let wanted: Vec<_> = wanted.cloned().collect();
            let listed = keys_of(&scoped, prefix).await?;
            ensure_eq!(listed, wanted, "the keys under {prefix:?}");
        }
    }
    Ok(())
}

async fn l1_a_listing_shows_the_entries_that_get_gives(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let mut wanted = Vec::new();
    // Together they are larger than a page is likely to be.
    for (number, key) in (0..).zip(numbered("key", 12)) {
        scoped.put(&key, "overwritten").await?;
        match number % 3 {
            0 => scoped.put(&key, "").ttl(HOUR).await?,
            _ => scoped.put(&key, noise(number, 600_000)).await?,
        };
        let entry = entry_of(&scoped, &key).await?;
        wanted.push(Item::new(scoped.scope().clone(), key, entry));
    }
    ensure_eq!(scoped.list("").to_vec().await?, wanted, "the entries");
    let wanted: Vec<_> = wanted.into_iter().map(KeyInfo::from).collect();
    ensure_eq!(scoped.keys("").to_vec().await?, wanted, "the keys");
    Ok(())
}

async fn l1_a_key_present_throughout_appears_exactly_once(cx: &Context) -> Verdict {
    let (reader, writer) = (job(&cx.open().await?), job(&cx.open().await?));
    let lasting = numbered("key", 1100);
    let passing: Vec<_> = lasting.iter().step_by(10).collect();
    let passing: Vec<_> = passing.iter().map(|key| format!("{key}+")).collect();
    fill(&writer, &lasting).await?;
    fill(&writer, &passing).await?;

    let disturb = async |turn: usize| {
        writer.put(&lasting[turn * 389 % lasting.len()], "").await?;
        writer.delete(&passing[turn % passing.len()]).await?;
        writer.put(&format!("key{:05}-", turn * 7), "").await?;
        Verdict::Ok(())
    };
    // Writes land both between the items and while a page is being fetched.
    let read = async {
        let mut listing = reader.list("key");
        let mut listed = Vec::new();
        while let Some(item) = listing.try_next().await? {
            if listed.len() % 40 == 0 {
                disturb(listed.len() / 40).await?;
            }
            listed.push(item.key().to_owned());
        }
        Verdict::Ok(listed)
    };
    let write = async {
        for turn in 30..80 {
            disturb(turn).await?;
        }
        Ok(())
    };
    let (mut listed, ()) = futures::try_join!(read, write)?;

    let disorder = listed.windows(2).find(|pair| pair[0] >= pair[1]);
    ensure_eq!(disorder, None, "keys repeated or out of order");
    listed.retain(|key| !key.ends_with(['+', '-']));
    ensure_eq!(listed, lasting, "the keys that were there throughout");
    Ok(())
}

/// Each key is awkward to continue from, since the next is the very next in byte order.
async fn l1_a_page_may_end_at_any_key(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let family = |stem: String| (0..100).map(move |n| format!("{stem}*é{}", "\0".repeat(n)));
    let keys = Vec::from_iter(numbered("key", 11).into_iter().flat_map(family));
    fill(&scoped, &keys).await?;
    ensure_eq!(keys_of(&scoped, "").await?, keys, "the keys");
    ensure_eq!(
        scoped.clear("").await?,
        keys.len() as u64,
        "the keys cleared"
    );
    ensure_eq!(scoped.keys("").to_vec().await?, [], "the keys after clear");
    Ok(())
}

async fn l1_a_long_run_of_dead_keys_does_not_end_a_listing(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scoped = job(&store);
    fill(&scoped, &["first", "last"]).await?;
    let dead = numbered("gone", 1100);
    let deadline = store.info().await?.now.saturating_add(ms(300));
    in_bulk(
        dead.iter()
            .map(|key| scoped.put(key, "").expires_at(deadline)),
    )
    .await?;
    wait_until(&store, deadline).await?;
    outlast(ms(1)).await;
    ensure_eq!(keys_of(&scoped, "").await?, ["first", "last"], "the keys");
    Ok(())
}

/// Breaks off every scan after two items.
#[derive(Debug)]
struct BrokenScans;

impl Layer for BrokenScans {
    fn scan(&self, inner: &Inner, scan: Scan) -> BoxStream<'static, Result<Item>> {
        let failure = Err(Error::new(ErrorKind::Unavailable, "the scan broke off"));
        let start = inner.scan(scan).take(2);
        start.chain(stream::iter([failure])).boxed()
    }
}

async fn l1_a_failure_midway_is_an_error(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let keys = numbered("app/", 5);
    fill(&job(&store), &keys).await?;
    let broken = job(&BrokenScans.over(&store));

    let listed = broken.list("").to_vec().await;
    refused(listed, ErrorKind::Unavailable, "a listing")?;
    let pruned = broken.reconcile("app/", [("new", "")]).prune(true).await;
    refused(pruned, ErrorKind::Unavailable, "a reconcile")?;
    ensure_eq!(keys_of(&job(&store), "").await?, keys, "the keys");
    refused(broken.clear("").await, ErrorKind::Unavailable, "clear")?;
    Ok(())
}

async fn l2_all_scopes_are_listed_and_namespaces_only_when_asked_for(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let mut scopes = BTreeSet::new();
    for id in ["a", "a.b", "b", "🔑"] {
        scopes.extend(scope_of_each_kind(id)?);
    }
    for scope in &scopes {
        fill(&store.scope(scope.clone()), &["x.2", "y", "x.1"]).await?;
    }
    let check = async |set: ScopeSet, prefix, covers: &dyn Fn(&Scope) -> bool, keys: &[&str]| {
        let listed = store.keys(set.clone(), prefix).to_vec().await?;
        let mut listed: Vec<_> = listed.iter().map(|it| (it.scope(), it.key())).collect();
        listed.sort_by_key(|(scope, _)| *scope);
        let covered = scopes.iter().filter(|scope| covers(scope));
        let wanted = covered.flat_map(|scope| keys.iter().map(move |key| (scope, *key)));
        ensure_eq!(listed, Vec::from_iter(wanted), "the keys of {set:?}");
        Ok(())
    };
    let all = ["x.1", "x.2", "y"];
    let plain = |scope: &Scope| scope.kind() != ScopeKind::Namespace;
    check(ScopeSet::all(), "", &plain, &all).await?;
    check(everywhere(), "x.", &|_| true, &all[..2]).await?;
    for &kind in ScopeKind::ALL {
        check(kind.into(), "", &|scope| scope.kind() == kind, &all).await?;
    }
    let two = [Scope::workflow("a")?, Scope::namespace("b")?];
    let set = two.iter().cloned().collect();
    check(set, "y", &|scope| two.contains(scope), &all[2..]).await
}

async fn l2_a_listing_pages_across_many_scopes(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let mut wanted = Vec::new();
    // Ids of several lengths, and pages that end both within a scope and between two.
    for id in 0..370 {
        let scope = Scope::execution(id.to_string())?;
        wanted.extend(["a", "b", "c"].map(|key| (scope.clone(), key)));
    }
    let put = async |(scope, key): &(Scope, &str)| store.scope(scope.clone()).put(key, "").await;
    in_bulk(wanted.iter().map(put)).await?;
    wanted.sort();

    let listed = store.list(ScopeSet::all(), "").to_vec().await?;
    let mut listed = Vec::from_iter(listed.iter().map(|it| (it.scope().clone(), it.key())));
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    ensure_eq!(listed, wanted, "the keys of all scopes");
    Ok(())
}

async fn l2_clear_removes_exactly_what_list_shows(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let neighbour = store.scope(Scope::workflow("jobs")?);
    fill(&neighbour, &["a"]).await?;
    for scoped in [store.cluster(), job(&store)] {
        let mut left = odd_keys();
        fill(&scoped, &left).await?;
        let mut watch = scoped.watch("").await?;
        for prefix in ["*", "%", "a.", "absent", ""] {
            let shown: Vec<_> = left.extract_if(.., |it| it.starts_with(prefix)).collect();
            let count = scoped.clear(prefix).await?;
            ensure_eq!(count, shown.len() as u64, "the count for {prefix:?}");
            let listed = keys_of(&scoped, "").await?;
            ensure_eq!(listed, left, "the keys after clearing {prefix:?}");

            let events = next_events(cx, &mut watch, shown.len()).await?;
            let mut events = outline(&events);
            events.sort_unstable();
            let wanted = shown.iter().map(|key| (EventKind::Deleted, key.as_str()));
            ensure_eq!(events, Vec::from_iter(wanted), "the events");
        }
    }
    ensure_eq!(keys_of(&neighbour, "").await?, ["a"], "another scope");
    Ok(())
}

async fn l3_a_small_listing_does_not_pay_for_a_large_bucket(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let (crowded, small) = (job(&store), store.scope(Scope::workflow("small")?));
    let few = numbered("few.", 3);
    fill(&crowded, &few).await?;
    fill(&small, &few).await?;
    let list_the_few = async || {
        let started = Instant::now();
        ensure_eq!(keys_of(&small, "").await?, few, "a small scope");
        ensure_eq!(keys_of(&crowded, "few.").await?, few, "a small prefix");
        Ok(started.elapsed())
    };
    ensure_size_costs_nothing(cx, &crowded, list_the_few, "listing three keys").await
}
