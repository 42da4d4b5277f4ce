//! X2 and X3: readers and watchers see a transaction whole.

use super::prelude::*;
use super::samples::noise;
use super::transactions::{applied, count, next_batch, takes_several_keys};
use EventKind::{Added, Expired, Updated};
use futures::FutureExt;
use futures::future::try_join;
use kv_core::request::Transaction;

pub(super) const RULES: &[Rule] = rules![
    x2_reads_see_the_instant_before_the_writes,
    x2_an_auditor_never_sees_half_a_transfer,
    x2_single_reads_never_see_half_a_commit,
    x2_a_check_guards_a_key_that_is_not_written,
    x3_a_commits_events_are_adjacent_and_come_as_one_batch,
    x3_a_batch_has_the_events_that_match_however_large,
];

async fn x2_reads_see_the_instant_before_the_writes(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    fill(&scoped, &["deleted", "kept", "put"]).await?;
    let mut watch = scoped.watch("").await?;
    put_overdue(&scoped, "overdue", "7").await?;
    let keys = ["put", "overdue", "kept", "new", "deleted", "put"];
    let mut before = Vec::new();
    for key in keys {
        // A get of the overdue key might sweep it.
        before.push(match key {
            "overdue" => None,
            _ => scoped.get(key).await?,
        });
    }

    let writes = scoped.transaction().put("put", "").put("new", "");
    let writes = writes.check_absent("overdue").increment("overdue");
    let both = (keys.into_iter()).fold(writes.delete("deleted"), Transaction::read);
    let done = applied(both).await?;
    let wanted = Vec::from_iter(keys.map(String::from).into_iter().zip(before));
    ensure_eq!(done.reads, wanted, "the reads");
    ensure_eq!(
        done.count("overdue"),
        Some(1),
        "the count of an overdue key"
    );

    let events = events_so_far(cx, &scoped, &mut watch).await?;
    let mut of_overdue = outline(&events);
    of_overdue.retain(|(_, key)| *key == "overdue");
    let wanted = [Added, Expired, Added].map(|kind| (kind, "overdue"));
    ensure_eq!(of_overdue, wanted, "the events of the overdue key");
    let singly = in_bulk(keys.map(|key| scoped.get(key))).await?;
    ensure_eq!(scoped.get_many(keys).await?, singly, "get_many");
    Ok(())
}

async fn x2_an_auditor_never_sees_half_a_transfer(cx: &Context) -> Verdict {
    const ACCOUNTS: [&str; 4] = ["a", "b", "c", "d"];
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let handles = [job(&cx.open().await?), job(&cx.open().await?)];
    let tellers = (0..4).map(|teller| {
        let scoped = handles[teller % 2].clone();
        async move {
            for turn in 0..25 {
                let (from, to) = (ACCOUNTS[teller], ACCOUNTS[(teller + 1 + turn % 3) % 4]);
                let amount = turn as i64 + 1;
                let transfer = scoped.transaction().increment_by(from, -amount);
                applied(transfer.increment_by(to, amount).increment("made")).await?;
            }
            Ok(())
        }
    });
    let audit = cx.eventually("every transfer", async || {
        let entries = handles[0]
            .get_many([&ACCOUNTS[..], &["made"]].concat())
            .await?;
        let counts = entries.iter().map(|entry| count(entry.as_ref()));
        let counts = counts.collect::<Verdict<Vec<_>>>()?;
        let total: i64 = counts[..4].iter().sum();
        ensure_eq!(total, 0, "the total of {counts:?}");
        Ok(counts[4] == 100)
    });
    try_join(in_parallel(tellers), audit).await.map(drop)
}

async fn x2_single_reads_never_see_half_a_commit(cx: &Context) -> Verdict {
    const COMMITS: i64 = 60;
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let (writer, reader) = (job(&cx.open().await?), job(&cx.open().await?));
    let write = in_parallel([async move {
        let keys = numbered("key", 10);
        for _ in 0..COMMITS {
            let all = keys
                .iter()
                .fold(writer.transaction(), Transaction::increment);
            applied(all).await?;
        }
        Ok(())
    }]);
    let read = async {
        let mut seen = 0;
        while seen < COMMITS {
            for key in ["key00000", "key00009"] {
                let now = count(reader.get(key).await?.as_ref())?;
                ensure!(now >= seen, "{key} was at {now} after its peer's {seen}");
                seen = now;
            }
        }
        Ok(())
    };
    try_join(write, read).await.map(drop)
}

async fn x2_a_check_guards_a_key_that_is_not_written(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let handles = [job(&cx.open().await?), job(&cx.open().await?)];
    for round in 0..10 {
        let rivals = [("a", "b"), ("b", "a")].into_iter().zip(handles.clone());
        let won = in_parallel(rivals.map(|((ours, theirs), scoped)| async move {
            let unless = scoped
                .transaction()
                .check_absent(format!("{round}{theirs}"));
            Ok(unless.put(format!("{round}{ours}"), "").await?.is_applied())
        }));
        let won = won.await?;
        ensure!(won[0] != won[1], "two rivals' checks gave {won:?}");
    }
    Ok(())
}

async fn x3_a_commits_events_are_adjacent_and_come_as_one_batch(cx: &Context) -> Verdict {
    const KEYS: [&str; 3] = ["first", "second", "third"];
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let (store, other) = (cx.open().await?, cx.open().await?);
    let live = store.watch(Filter::all()).await?;
    let start = live.cursor().clone();
    let writers = (0..8).map(|writer| {
        let store = [&store, &other][writer % 2].clone();
        async move {
            let scoped = store.scope(Scope::execution((writer / 2).to_string())?);
            for turn in 0..10 {
                let put = |all, key| Transaction::put(all, key, format!("{writer}.{turn}"));
                applied(KEYS.into_iter().fold(scoped.transaction(), put)).await?;
                scoped.put("single", "").await?;
            }
            Ok(())
        }
    });
    in_parallel(writers).await?;

    for mut watch in [live, other.watch_from(Filter::all(), &start).await?] {
        for _ in 0..160 {
            // A wait that is given up must lose nothing.
            let batch = match watch.recv_batch().now_or_never() {
                Some(batch) => batch?,
                None => next_batch(cx, &mut watch).await?,
            };
            let keys = Vec::from_iter(batch.iter().map(Event::key));
            ensure!(keys == KEYS || keys == ["single"], "a batch had {keys:?}");
            let origin = |it: &Event| (it.scope().clone(), it.value().cloned());
            let is_one = batch.iter().all(|it| origin(it) == origin(&batch[0]));
            ensure!(is_one, "a batch mixed commits: {batch:?}");
        }
    }
    Ok(())
}

async fn x3_a_batch_has_the_events_that_match_however_large(cx: &Context) -> Verdict {
    if !takes_several_keys(cx).await? {
        return Ok(());
    }
    let scoped = job(&cx.open().await?);
    let filter = Filter::new(scoped.scope().clone()).prefix("in");
    let live = scoped.store().watch(filter.clone()).await?;
    let start = live.cursor().clone();
    // Each commit is larger than a page is likely to be, and ends with a key that is left out.
    let (keys, value) = (["out1", "in1", "out2", "in2", "out3"], noise(1, 400_000));
    for _ in 0..2 {
        let put = |all, key| Transaction::put(all, key, &value);
        applied(keys.into_iter().fold(scoped.transaction(), put)).await?;
    }
    scoped.put("in3", "").await?;

    let resume = async |cursor: &Cursor| scoped.store().watch_from(filter.clone(), cursor).await;
    let mut inside = start.clone();
    for mut watch in [live, resume(&start).await?] {
        for wanted in [&["in1", "in2"][..], &["in1", "in2"], &["in3"]] {
            let batch = next_batch(cx, &mut watch).await?;
            let got = Vec::from_iter(batch.iter().map(Event::key));
            ensure_eq!(got, wanted, "the keys of a batch");
            if batch.len() > 1 {
                inside = batch[0].cursor().clone();
            }
        }
    }
    let rest = next_batch(cx, &mut resume(&inside).await?).await?;
    ensure_eq!(outline(&rest), [(Updated, "in2")], "the rest of a commit");
    Ok(())
}
