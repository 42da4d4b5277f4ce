//! E1 to E3: what a live watch reports.

use super::prelude::*;
use EventKind::{Added, Deleted, Expired, Updated};
use futures::future::try_join_all;
use tokio::sync::watch::Sender;

pub(super) const RULES: &[Rule] = rules![
    e1_each_write_by_any_handle_emits_one_complete_event,
    e1_the_old_value_is_known_for_a_key_older_than_the_watch,
    e2_a_burst_arrives_in_revision_order_without_gaps_or_repeats,
    e2_a_write_that_finds_an_overdue_entry_emits_expired_then_added,
    e3_a_watch_starts_exactly_where_it_returns,
    e3_a_watch_that_starts_or_resumes_amid_writes_misses_none,
    e3_a_watch_selects_scopes_keys_and_kinds,
];

async fn e1_each_write_by_any_handle_emits_one_complete_event(cx: &Context) -> Verdict {
    let (watcher, writer) = (cx.open().await?, cx.open().await?);
    for scope in scope_of_each_kind("id")? {
        let mut watch = watcher.watch(scope.clone()).await?;
        let scoped = writer.scope(scope.clone());
        let mut entries = Vec::new();
        scoped.put("key", "1").await?;
        entries.push(entry_of(&scoped, "key").await?);
        scoped.put("key", "1").ttl(HOUR).await?;
        entries.push(entry_of(&scoped, "key").await?);
        scoped.increment("key").await?;
        entries.push(entry_of(&scoped, "key").await?);
        let removal = scoped.delete("key").if_revision(entries[2].revision());
        let removal = removal.await?.applied();
        put_overdue(&scoped, "key", "brief").await?;

        let events = next_events(cx, &mut watch, 6).await?;
        let got = events.iter().map(|event| {
            let text = |value: &Value| String::from_utf8_lossy(value).into_owned();
            let (old, new) = (event.old_value().clone(), event.value().map(text));
            (event.scope(), event.key(), event.kind(), old, new)
        });
        let wanted = [
            (Added, None, Some("1")),
            (Updated, Some("1"), Some("1")),
            (Updated, Some("1"), Some("2")),
            (Deleted, Some("2"), None),
            (Added, None, Some("brief")),
            (Expired, Some("brief"), None),
        ];
        let wanted = wanted.map(|(kind, old, new)| {
            let old = OldValue::from(old.map(Value::from));
            (&scope, "key", kind, old, new.map(String::from))
        });
        ensure_eq!(Vec::from_iter(got), wanted, "the events");

        for (event, entry) in events.iter().zip(&entries) {
            let got = (event.revision(), event.time(), event.expires_at());
            let wanted = (entry.revision(), entry.written_at(), entry.expires_at());
            ensure_eq!(got, wanted, "an event's revision, time and deadline");
        }
        let (deleted, added, expired) = (&events[3], &events[4], &events[5]);
        let got = (Some(deleted.revision()), deleted.expires_at());
        ensure_eq!(got, (removal, None), "Deleted's revision and deadline");
        ensure_eq!(expired.expires_at(), added.expires_at(), "the deadline");
        let after = expired.revision() > added.revision();
        let due = Some(expired.time()) >= added.expires_at();
        ensure!(after && due, "{expired:?} is too early for {added:?}");
        ensure_quiet(cx, &scoped, &mut watch, "the last write").await?;
    }
    Ok(())
}

async fn e1_the_old_value_is_known_for_a_key_older_than_the_watch(cx: &Context) -> Verdict {
    // By then, the writes that made the keys have left the history.
    let store = open_with_history(cx, 40, AMPLE).await?;
    let writer = job(&store);
    fill(&writer, &["deleted", "recreated", "updated"]).await?;
    writer.delete("recreated").await?;
    fill(&writer, &numbered("filler", 400)).await?;
    store.maintain(Maintenance::Routine).await?;

    let mut watch = job(&cx.open().await?).watch("").await?;
    writer.delete("deleted").await?;
    writer.put("recreated", "new").await?;
    writer.put("updated", "new").await?;
    let events = events_so_far(cx, &writer, &mut watch).await?;
    let got = events.iter().map(|it| (it.kind(), it.old_value().clone()));
    let wanted = [
        (Deleted, OldValue::Known("deleted".into())),
        (Added, OldValue::Absent),
        (Updated, OldValue::Known("updated".into())),
    ];
    ensure_eq!(Vec::from_iter(got), wanted, "the kinds and old values");
    Ok(())
}

async fn e2_a_burst_arrives_in_revision_order_without_gaps_or_repeats(cx: &Context) -> Verdict {
    let handles = [job(&cx.open().await?), job(&cx.open().await?)];
    let watches = try_join_all(handles.iter().map(|scoped| scoped.watch(""))).await?;
    let writers = (0..4).map(|writer| {
        let scoped = handles[writer % 2].clone();
        async move {
            let key = |turn: usize| ["hot", "hot", "warm"][turn % 3];
            let puts = (0..200).map(|turn| scoped.put(key(turn), format!("{writer}/{turn}")));
            Ok(in_bulk(puts).await?)
        }
    });
    let mut written = in_parallel(writers).await?.concat();
    written.sort_unstable();

    let end = handles[0].put(MARKER, "").await?;
    for mut watch in watches {
        let events = events_before(cx, &mut watch, handles[0].scope(), end).await?;
        let revisions: Vec<_> = events.iter().map(Event::revision).collect();
        ensure_eq!(revisions, written, "the revisions of the events");
        let mut values = std::collections::HashMap::new();
        for event in &events {
            let previous = values.insert(event.key(), event.value()).flatten();
            ensure_eq!(event.old_value().known(), previous, "an old value");
        }
    }
    Ok(())
}

async fn e2_a_write_that_finds_an_overdue_entry_emits_expired_then_added(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scoped = job(&store);
    // With no watch running, the write is likelier than a sweeper to find the entry first.
    let cursor = cursor_of(&scoped).await?;
    put_overdue(&scoped, "put", "old").await?;
    scoped.put("put", "1").await?;
    put_overdue(&scoped, "create", "old").await?;
    let created = scoped.put("create", "1").if_absent().await?;
    ensure!(created.is_applied(), "put if absent gave {created:?}");
    put_overdue(&scoped, "increment", "old").await?;
    scoped.increment("increment").await?;

    let mut watch = store.watch_from(scoped.scope().clone(), &cursor).await?;
    let events = events_so_far(cx, &scoped, &mut watch).await?;
    let wanted = ["put", "create", "increment"];
    let wanted = wanted.map(|key| [(Added, key), (Expired, key), (Added, key)]);
    ensure_eq!(outline(&events), wanted.concat(), "the events");
    for [first, expired, second] in events.as_chunks().0 {
        let old = [expired.old_value(), second.old_value()];
        let wanted = [&OldValue::Known("old".into()), &OldValue::Absent];
        ensure_eq!(old, wanted, "the old values");
        let [a, b, c] = [first, expired, second].map(Event::revision);
        ensure!(a < b && b <= c, "the revisions are {a}, {b} and {c}");
    }
    Ok(())
}

async fn e3_a_watch_starts_exactly_where_it_returns(cx: &Context) -> Verdict {
    let (watcher, writer) = (job(&cx.open().await?), job(&cx.open().await?));
    let mut earlier = Vec::new();
    for round in 0..30 {
        writer.put("before", "").await?;
        let mut watch = watcher.watch("").await?;
        writer.put("after", "").await?;
        let events = events_so_far(cx, &writer, &mut watch).await?;
        let keys: Vec<_> = events.iter().map(Event::key).collect();
        ensure_eq!(keys, ["after"], "the events of watch {round}");
        // Joining a feed that is running differs from starting one.
        if round >= 15 {
            earlier.push(watch);
        }
    }
    Ok(())
}

async fn e3_a_watch_that_starts_or_resumes_amid_writes_misses_none(cx: &Context) -> Verdict {
    let (watcher, writer) = (job(&cx.open().await?), job(&cx.open().await?));
    // The writer stays just ahead of the watches, and says each count before it writes it.
    let (allowed, begun) = (Sender::new(0), Sender::new(0));
    let write = {
        let (mut allowed, begun) = (allowed.subscribe(), begun.clone());
        async move {
            for count in 1_i64.. {
                if allowed.wait_for(|last| count <= *last).await.is_err() {
                    break;
                }
                begun.send_replace(count);
                writer.increment("count").await?;
            }
            Ok(())
        }
    };
    let read = async move {
        let mut resume = None;
        for round in 0..24 {
            allowed.send_modify(|last| *last += 8);
            let (mut watch, firsts) = match resume.take().filter(|_| round % 4 != 0) {
                None => (watcher.watch("").await?, 1..=*begun.borrow() + 1),
                Some((cursor, next)) => {
                    let filter = watcher.scope().clone();
                    (
                        watcher.store().watch_from(filter, &cursor).await?,
                        next..=next,
                    )
                }
            };
            allowed.send_modify(|last| *last += 4);
            let (mut wanted, last) = (firsts, *allowed.borrow());
            while *wanted.start() <= last {
                let event = next_event(cx, &mut watch).await?;
                let count = event.value().map_or(Ok(0), Value::json)?;
                ensure!(
                    wanted.contains(&count),
                    "a watch gave count {count}, not {wanted:?}"
                );
                wanted = count + 1..=count + 1;
            }
            resume = Some((watch.cursor().clone(), last + 1));
        }
        Ok(())
    };
    futures::try_join!(in_parallel([write]), read)?;
    Ok(())
}

async fn e3_a_watch_selects_scopes_keys_and_kinds(cx: &Context) -> Verdict {
    type Selects = fn(&str, &str, EventKind) -> bool;
    let (watcher, writer) = (cx.open().await?, cx.open().await?);
    let one = || Scope::workflow("a").map(Filter::new);
    let several = ScopeSet::from(Scope::workflow("a.b")?).with_scope(Scope::execution("a")?);
    let filters: [(Filter, Selects); 11] = [
        (Filter::all(), |it, _, _| it != "namespace:a"),
        (everywhere().into(), |_, _, _| true),
        (one()?, |it, _, _| it == "workflow:a"),
        (Scope::cluster().into(), |it, _, _| it == "cluster"),
        (Scope::namespace("a")?.into(), |it, _, _| {
            it == "namespace:a"
        }),
        (several.into(), |it, _, _| {
            it == "workflow:a.b" || it == "execution:a"
        }),
        (ScopeKind::Workflow.into(), |it, _, _| {
            it.starts_with("workflow:")
        }),
        (one()?.key("k"), |it, key, _| {
            it == "workflow:a" && key == "k"
        }),
        (one()?.prefix("k"), |it, key, _| {
            it == "workflow:a" && key != "*"
        }),
        (Filter::new(everywhere()).prefix("*"), |_, key, _| {
            key == "*"
        }),
        (one()?.kinds([Updated, Expired]), |it, _, kind| {
            it == "workflow:a" && matches!(kind, Updated | Expired)
        }),
    ];
    let watches = filters.iter().map(|it| watcher.watch(it.0.clone()));
    let watches = try_join_all(watches).await?;

    let mut scopes = scope_of_each_kind("a")?;
    scopes.push(Scope::workflow("a.b")?);
    scopes.sort();
    // The script runs twice, so that an extra event from the first run displaces a wanted one.
    let keys = ["k", "k.x", "*"].repeat(2);
    let script = async |scope: &Scope| {
        let scoped = writer.scope(scope.clone());
        for key in &keys {
            scoped.put(key, "").await?;
            put_overdue(&scoped, key, "").await?;
            scoped.put(key, "").await?;
            scoped.delete(key).await?;
        }
        Verdict::Ok(())
    };
    try_join_all(scopes.iter().map(script)).await?;

    let kinds = [Added, Updated, Expired, Added, Deleted];
    for ((filter, selects), mut watch) in filters.iter().zip(watches) {
        let mut wanted = Vec::new();
        for scope in &scopes {
            let all = keys
                .iter()
                .flat_map(|key| kinds.map(|it| (scope, *key, it)));
            wanted.extend(all.filter(|(_, key, kind)| selects(&scope.to_string(), key, *kind)));
        }
        let events = next_events(cx, &mut watch, wanted.len()).await;
        let events = events.map_err(|it| it.context(format_args!("{filter:?}")))?;
        let got = events.iter().map(|it| (it.scope(), it.key(), it.kind()));
        let mut got = Vec::from_iter(got);
        got.sort_by_key(|(scope, ..)| *scope);
        ensure_eq!(got, wanted, "the events of {filter:?}");
    }
    Ok(())
}
