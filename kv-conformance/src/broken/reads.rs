//! Faults in addresses, reads, listings and resources.

use super::{assert_given_up_on, assert_rejected, memory, with};
use crate::Fixture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kv_core::backend::{Committed, Detail, Inner, Layer, Outcome, Reply, Scan, Transaction};
use kv_core::{Entry, Info, Item, Options, Result, Scope, Store};
use std::collections::HashMap;
use std::future::ready;
use std::sync::Mutex;
use std::time::Duration;

type Items = BoxStream<'static, Result<Item>>;

/// Rearranges a whole listing.
fn edited(items: Items, edit: impl FnOnce(&mut Vec<Item>) + Send + 'static) -> Items {
    let whole = items.try_collect().map(|items| {
        let mut items: Vec<_> = items?;
        edit(&mut items);
        Ok::<_, kv_core::Error>(stream::iter(items).map(Ok))
    });
    stream::once(whole).try_flatten().boxed()
}

/// Defines a backend that is right but for its way of listing.
macro_rules! lister {
    ($name:ident, |$inner:ident, $scan:ident| $body:expr) => {
        #[derive(Debug, Default)]
        struct $name;

        impl Layer for $name {
            fn scan(&self, $inner: &Inner, $scan: Scan) -> Items {
                $body
            }
        }
    };
}

/// Stores each entry under another address, which two may share.
#[derive(Debug)]
struct Readdressed(fn(&Scope, &str) -> (Scope, String));

impl Layer for Readdressed {
    fn get<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        key: &'a str,
    ) -> Reply<'a, Option<Entry>> {
        let (scope, key) = self.0(scope, key);
        Reply::later(async move { inner.get(&scope, &key).await })
    }

    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        it: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        let step = &it.steps()[0];
        let (scope, key) = self.0(scope, &step.key);
        let moved = Transaction::of(key, step.write.clone());
        Reply::later(async move { inner.commit(&scope, moved).await })
    }
}

fn readdressed(address: fn(&Scope, &str) -> (Scope, String)) -> Fixture {
    Fixture::in_process("broken", move |it| Readdressed(address).over(&memory(it)))
}

#[test]
fn a1_rejects_a_scope_that_leaks_through_a_separator() {
    let joined = readdressed(|scope, key| (Scope::cluster(), format!("{scope}:{key}")));
    assert_rejected(joined, "a1_no_key_reaches", "was taken");
}

#[test]
fn a1_rejects_keys_that_ignore_case() {
    let folded = readdressed(|scope, key| (scope.clone(), key.to_lowercase()));
    assert_rejected(folded, "a1_any_key", "the value of \"A\"");
}

#[test]
fn a1_rejects_buckets_that_share_their_entries() {
    let only = memory(Options::new());
    let open = move |options| ready(Ok(Store::new(only.backend().clone(), options)));
    assert_rejected(Fixture::new("broken", open), "a1_buckets", "was taken");
}

#[test]
fn w1_rejects_reads_from_a_replica_that_is_one_write_behind() {
    #[derive(Debug, Default)]
    struct Replica(Mutex<Option<Entry>>);

    impl Layer for Replica {
        fn get<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            key: &'a str,
        ) -> Reply<'a, Option<Entry>> {
            Reply::later(async move {
                let latest = inner.get(scope, key).await?;
                let last_read = std::mem::replace(&mut *self.0.lock().unwrap(), latest.clone());
                Ok(last_read.or(latest))
            })
        }
    }
    assert_rejected(with::<Replica>(), "w1_a_write_shows", "the revision read");
    assert_rejected(with::<Replica>(), "w1_concurrent", "a get read");
}

#[test]
fn t2_rejects_a_read_that_ignores_the_deadline_until_a_sweep() {
    #[derive(Debug, Default)]
    struct Unswept(Mutex<HashMap<String, Entry>>);

    impl Layer for Unswept {
        fn get<'a>(&'a self, _: &'a Inner, _: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
            Reply::ready(Ok(self.0.lock().unwrap().get(key).cloned()))
        }

        fn commit<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            it: Transaction<'a>,
        ) -> Reply<'a, Committed> {
            Reply::later(async move {
                let (step, now) = (it.steps()[0].clone(), inner.info().await?.now);
                let outcome = inner.commit(scope, it).await?;
                if let [Outcome::Applied(revision)] = *outcome.outcomes() {
                    let value = step.write.action.value().unwrap().into();
                    let entry = Entry::new(value, revision, now, None);
                    self.0.lock().unwrap().insert(step.key.into(), entry);
                }
                Ok(outcome)
            })
        }
    }
    assert_rejected(with::<Unswept>(), "t2_an_overdue", "get of an overdue key");
    assert_rejected(with::<Unswept>(), "t2_an_entry_lasts", "held after");
}

#[test]
fn t3_rejects_times_from_a_clock_that_is_not_the_servers() {
    #[derive(Debug, Default)]
    struct ServerAhead;

    impl Layer for ServerAhead {
        fn info<'a>(&'a self, inner: &'a Inner) -> Reply<'a, Info> {
            Reply::later(async {
                let mut info = inner.info().await?;
                info.now = info.now.saturating_add(Duration::from_secs(3600));
                Ok(info)
            })
        }
    }
    assert_rejected(with::<ServerAhead>(), "t3_times", "on the store's clock");
}

#[test]
fn l1_and_the_model_reject_a_listing_in_the_order_of_writing() {
    lister!(Unsorted, |inner, scan| edited(inner.scan(scan), |items| {
        items.sort_by_key(|item| item.entry().revision());
    }));
    assert_rejected(with::<Unsorted>(), "l1_a_prefix", "the keys under");
    assert_rejected(with::<Unsorted>(), "model", "the answer to List");
}

#[test]
fn l1_rejects_a_prefix_that_matches_only_whole_tokens() {
    lister!(WholeTokens, |inner, scan| {
        let whole = scan.prefix().is_empty() || scan.prefix().ends_with('.');
        inner.scan(scan).filter(move |_| ready(whole)).boxed()
    });
    assert_rejected(with::<WholeTokens>(), "l1_a_prefix", "the keys under \"a\"");
}

#[test]
fn l1_rejects_a_listing_that_stops_after_one_page() {
    lister!(OnePage, |inner, scan| inner.scan(scan).take(1024).boxed());
    assert_rejected(with::<OnePage>(), "l1_a_key_present", "there throughout");
    assert_rejected(with::<OnePage>(), "l2_a_listing_pages", "of all scopes");
}

#[test]
fn l1_rejects_a_page_that_starts_one_key_late() {
    // As if it went on from the last key plus the byte 1.
    lister!(SkipsNul, |inner, scan| edited(inner.scan(scan), |items| {
        if let Some(start) = items.get(255).map(|it| format!("{}\u{1}", it.key())) {
            let rest = items.split_off(256).into_iter();
            items.extend(rest.filter(|item| *item.key() >= *start));
        }
    }));
    assert_rejected(with::<SkipsNul>(), "l1_a_page_may_end", "the keys");
}

#[test]
fn l2_rejects_a_listing_of_all_scopes_that_stops_at_the_first() {
    lister!(FirstScope, |inner, scan| edited(
        inner.scan(scan),
        |items| {
            let first = items.first().map(|item| item.scope().clone());
            items.retain(|item| Some(item.scope()) == first.as_ref());
        }
    ));
    assert_rejected(with::<FirstScope>(), "l2_all_scopes", "the keys of");
}

#[test]
fn l3_rejects_a_listing_that_reads_the_whole_bucket() {
    lister!(ReadsAll, |inner, scan| {
        let all = inner.scan(Scan::of_kind(scan.kind(), "", Detail::Values));
        // A cost that dwarfs whatever a busy machine adds.
        let all = all.ready_chunks(100).then(async |page| {
            tokio::time::sleep(Duration::from_millis(page.len() as u64 / 10)).await;
            stream::iter(page)
        });
        let all = all.flatten();
        let wanted = move |item: &Item| {
            ready(scan.scope() == Some(item.scope()) && scan.matches_key(item.key()))
        };
        all.try_filter(wanted).boxed()
    });
    assert_given_up_on(with::<ReadsAll>(), "l3_a_small", "at best");
}

#[test]
fn r1_rejects_a_listing_without_values_that_makes_every_entry_look_changed() {
    lister!(NoValues, |inner, scan| edited(inner.scan(scan), |items| {
        for item in items {
            let (scope, key, it) = item.clone().into_parts();
            let entry = Entry::new("".into(), it.revision(), it.written_at(), it.expires_at());
            *item = Item::new(scope, key, entry);
        }
    }));
    assert_rejected(with::<NoValues>(), "r1_only_new", "the keys put");
}

#[test]
fn f3_rejects_a_password_in_debug_output() {
    let open = |options| Url("db://app:opensesame@server").over(&memory(options));
    let fixture = Fixture::in_process("broken", open).secret("opensesame");
    assert_rejected(fixture, "f3_secrets", "db://app:<HERE>@server");

    struct Url(&'static str);

    impl std::fmt::Debug for Url {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(self.0)
        }
    }

    impl Layer for Url {}
}

#[test]
fn f3_rejects_a_password_that_a_background_task_logs() {
    let open = |options| {
        tokio::spawn(async { tracing::trace!(password = "opensesame", "connecting") });
        memory(options)
    };
    let fixture = Fixture::in_process("broken", open).secret("opensesame");
    assert_rejected(fixture, "f3_secrets", "a secret shows");
}

#[test]
fn f4_rejects_a_task_that_outlives_the_last_handle() {
    let open = |options| {
        tokio::spawn(std::future::pending::<()>());
        memory(options)
    };
    let fixture = Fixture::in_process("broken", open);
    assert_given_up_on(fixture, "f4_dropping", "the store's tasks to end");
}

#[test]
fn w2_e5_and_f5_reject_a_durable_store_that_stores_nothing() {
    let forgetful = || Fixture::new("broken", |options| ready(Ok(memory(options))));
    assert_rejected(
        forgetful(),
        "w2_revisions_rise_after_every",
        "the id stayed",
    );
    assert_rejected(forgetful(), "e5_a_cursor_outlives", "after reopening");
    assert_rejected(forgetful(), "f5_stored_data", "no format version");
}

#[test]
fn w3_rejects_a_read_without_the_deadline() {
    #[derive(Debug, Default)]
    struct Timeless;

    impl Layer for Timeless {
        fn get<'a>(
            &'a self,
            inner: &'a Inner,
            scope: &'a Scope,
            key: &'a str,
        ) -> Reply<'a, Option<Entry>> {
            let strip =
                |it: Entry| Entry::new(it.value().clone(), it.revision(), it.written_at(), None);
            Reply::later(async move { Ok(inner.get(scope, key).await?.map(strip)) })
        }
    }
    assert_rejected(with::<Timeless>(), "w3_get", "the rewritten entry");
}
