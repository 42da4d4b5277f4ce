//! L3 and L4: pages, and prefixes over many scopes.

use super::prelude::*;
use super::samples::odd_keys;
use futures::TryStreamExt;
use kv_core::backend::{Detail, Scan};

pub(super) const RULES: &[Rule] = rules![
    l3_a_prefix_over_many_scopes_is_the_backends_work,
    l4_a_listing_starts_after_any_key_in_either_direction,
    l4_pages_add_up_to_the_whole_listing,
    l4_pages_work_over_many_scopes,
];

async fn names(listing: Listing<KeyInfo>) -> Verdict<Vec<String>> {
    Ok(listing.map_ok(KeyInfo::into_key).try_collect().await?)
}

async fn fill_workflows(store: &Store, keys: &[&str]) -> Verdict<Vec<Scope>> {
    let scopes = ["a", "ab", "b", "config."].map(Scope::workflow);
    let scopes = scopes.into_iter().collect::<Result<Vec<_>>>()?;
    for scope in &scopes {
        fill(&store.scope(scope.clone()), keys).await?;
    }
    Ok(scopes)
}

async fn l3_a_prefix_over_many_scopes_is_the_backends_work(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scopes = fill_workflows(&store, &["a", "config", "config.a", "z.config.a"]).await?;
    let scan = Scan::of_kind(ScopeKind::Workflow, "config.", Detail::Values);
    let items: Vec<_> = store.backend().scan(scan).try_collect().await?;
    let values = Vec::from_iter(items.iter().map(Item::value));
    let wanted = vec!["config.a"; scopes.len()];
    ensure_eq!(
        values,
        wanted.iter().collect::<Vec<_>>(),
        "the values that came"
    );
    Ok(())
}

async fn l4_a_listing_starts_after_any_key_in_either_direction(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let keys = odd_keys();
    #[rustfmt::skip]
    let starts = ["", "\0", "A", "a", "a\0", "a.", "a.b", "a.c", "b", "日", "\u{10ffff}\u{10ffff}"];
    for scoped in [store.cluster(), job(&store)] {
        fill(&scoped, &keys).await?;
        for (prefix, start) in ["", "a."].iter().flat_map(|it| starts.map(|at| (*it, at))) {
            let under = keys.iter().filter(|key| key.starts_with(prefix)).cloned();
            let listing = || scoped.keys(prefix).after(start);
            let wanted = Vec::from_iter(under.clone().filter(|key| **key > *start));
            let what = format!("the keys under {prefix:?} after {start:?}");
            ensure_eq!(names(listing()).await?, wanted, "{what}");
            let wanted = Vec::from_iter(under.rev().filter(|key| **key < *start));
            ensure_eq!(
                names(listing().reverse()).await?,
                wanted,
                "{what}, reversed"
            );
        }
    }
    Ok(())
}

async fn l4_pages_add_up_to_the_whole_listing(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let mut keys = numbered("key", 1100);
    fill(&scoped, &keys).await?;
    fill(&scoped, &["a", "z"]).await?;
    // A limit counts live entries alone.
    for key in ["key", "key00100+", "key01000+", "key~"] {
        put_overdue(&scoped, key, "").await?;
    }
    ensure_eq!(scoped.list("key").try_count().await?, 1100, "the count");
    ensure_eq!(scoped.keys("key").limit(0).to_vec().await?, [], "no items");

    for turn in [|listing| listing, Listing::reverse] {
        let whole = turn(scoped.list("key")).to_vec().await?;
        let listed = Vec::from_iter(whole.iter().map(Item::key));
        ensure_eq!(listed, keys, "the keys of the whole listing");
        let mut page = turn(scoped.list("key"));
        for wanted in whole.chunks(400) {
            ensure_eq!(page.limit(400).to_vec().await?, wanted, "a page");
            page = turn(scoped.list("key")).after(wanted[wanted.len() - 1].key());
        }
        ensure_eq!(page.to_vec().await?, [], "the page after the last");
        keys.reverse();
    }
    Ok(())
}

async fn l4_pages_work_over_many_scopes(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scopes = fill_workflows(&store, &["a", "k1", "k2", "k3", "z"]).await?;
    let after = |key| store.keys(ScopeKind::Workflow, "k").after(key);
    for (listing, wanted) in [
        (after("k1"), ["k2", "k3"]),
        (after("k3").reverse(), ["k2", "k1"]),
    ] {
        let listed = listing.to_vec().await?;
        for scope in &scopes {
            let of_scope = listed.iter().filter(|it| it.scope() == scope);
            let keys = Vec::from_iter(of_scope.map(KeyInfo::key));
            ensure_eq!(keys, wanted, "the keys of {scope}");
        }
    }
    ensure_eq!(
        after("k1").limit(5).try_count().await?,
        5,
        "a limited count"
    );
    Ok(())
}
