//! T1 to T4: time to live.

use super::prelude::*;
use Conditional::Rejected;
use futures::future::{try_join, try_join_all};
use kv_core::limits::MAX_TTL;
use kv_core::request::{WriteRequest, kind::TakesTtl};

pub(super) const RULES: &[Rule] = rules![
    t1_each_ttl_rule_works_on_each_kind_of_write,
    t1_a_ttl_is_rounded_up_to_a_millisecond,
    t1_zero_and_absurd_durations_are_refused,
    t2_an_overdue_entry_is_absent_to_every_operation,
    t2_an_entry_lasts_exactly_until_its_deadline,
    t2_a_renewal_fails_once_anyone_has_seen_the_entry_expired,
    t3_times_and_deadlines_are_on_the_stores_clock,
    t4_an_old_deadline_never_removes_a_newer_value,
    t4_an_earlier_deadline_replaces_a_later_one,
];

#[derive(Debug, Clone, Copy)]
enum TtlChoice {
    Default,
    None,
    After,
    Keep,
    AfterIfNew,
    At(Timestamp),
}

impl TtlChoice {
    async fn send<K: TakesTtl>(self, write: WriteRequest<'_, K>) -> Verdict {
        let write = match self {
            Self::Default => write,
            Self::None => write.no_ttl(),
            Self::After => write.ttl(HOUR),
            Self::Keep => write.keep_ttl(),
            Self::AfterIfNew => write.ttl_if_new(HOUR),
            Self::At(deadline) => write.expires_at(deadline),
        };
        write.await?;
        Ok(())
    }
}

async fn t1_each_ttl_rule_works_on_each_kind_of_write(cx: &Context) -> Verdict {
    use TtlChoice::{After, AfterIfNew, At, Default, Keep, None};
    let store = cx.open().await?;
    let scoped = job(&store);
    let fixed = store.info().await?.now.saturating_add(3 * HOUR);
    let check = async |write: &str, start: &str, choice: TtlChoice| {
        let key = &format!("{write} with {choice:?} on a key that is {start}");
        match start {
            "absent" => Option::None,
            "overdue" => Some(put_overdue(&scoped, key, "1").await?),
            "lasting" => Some(scoped.put(key, "1").await?),
            _ => Some(scoped.put(key, "1").ttl(2 * HOUR).await?),
        };
        let before = match start {
            "absent" | "overdue" => Option::None,
            _ => Some(entry_of(&scoped, key).await?),
        };
        match write {
            "put" => choice.send(scoped.put(key, "2")).await?,
            "increment" => choice.send(scoped.increment(key)).await?,
            _ if before.is_some() => choice.send(scoped.touch(key).no_ttl()).await?,
            _ => return Ok(()),
        }
        let after = entry_of(&scoped, key).await?;
        let kept = before.as_ref().and_then(Entry::expires_at);
        let wanted = match choice {
            Default if write == "increment" => kept,
            Default | None => Option::None,
            Keep => kept,
            AfterIfNew if before.is_some() => kept,
            After | AfterIfNew => Some(after.written_at().saturating_add(HOUR)),
            At(deadline) => Some(deadline),
        };
        ensure_eq!(after.expires_at(), wanted, "the deadline after {key}");
        Ok(())
    };
    for write in ["put", "increment", "touch"] {
        for start in ["absent", "overdue", "lasting", "due later"] {
            let choices = [Default, None, After, Keep, AfterIfNew, At(fixed)];
            try_join_all(choices.map(|choice| check(write, start, choice))).await?;
        }
    }
    Ok(())
}

async fn t1_a_ttl_is_rounded_up_to_a_millisecond(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let mut watch = scoped.watch("").await?;
    let tiny = Duration::from_nanos(1);
    let ttls = [
        (MAX_TTL, MAX_TTL),
        (HOUR + tiny, HOUR + ms(1)),
        (HOUR + ms(900), HOUR + ms(900)),
        (tiny, ms(1)),
    ];
    for (asked, wanted) in ttls {
        scoped.put("key", "value").ttl(asked).await?;
        let event = next_event(cx, &mut watch).await?;
        let wanted = Some(event.time().saturating_add(wanted));
        ensure_eq!(event.expires_at(), wanted, "the deadline after {asked:?}");
    }
    Ok(())
}

async fn t1_zero_and_absurd_durations_are_refused(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    scoped.put("key", "1").await?;
    let before = scoped.get("key").await?;
    for ttl in [Duration::ZERO, MAX_TTL + ms(1), Duration::MAX] {
        let attempts = [
            scoped.put("key", "2").ttl(ttl).await.map(drop),
            scoped.touch("key").ttl(ttl).await.map(drop),
            scoped.increment("key").ttl_if_new(ttl).await.map(drop),
        ];
        for result in attempts {
            refused(result, ErrorKind::InvalidInput, &format!("{ttl:?}"))?;
        }
    }
    ensure_eq!(scoped.get("key").await?, before, "the entry");
    Ok(())
}

async fn t2_an_overdue_entry_is_absent_to_every_operation(cx: &Context) -> Verdict {
    let (writer, other) = (job(&cx.open().await?), job(&cx.open().await?));
    // Each operation meets an entry of its own, because the first may sweep it.
    let overdue = async || put_overdue(&writer, "key", "7").await;
    for it in [&writer, &other] {
        overdue().await?;
        ensure_eq!(it.get("key").await?, None, "get of an overdue key");
        overdue().await?;
        ensure_eq!(it.list("").to_vec().await?, [], "a listing");
        overdue().await?;
        let all = it.store().keys(everywhere(), "").to_vec().await?;
        ensure_eq!(all, [], "a listing of all scopes");
        overdue().await?;
        ensure!(!it.delete("key").await?, "delete found an overdue key");
        overdue().await?;
        ensure_eq!(it.clear("").await?, 0, "the count of clear");
        overdue().await?;
        ensure_eq!(it.touch("key").ttl(HOUR).await?, None, "touch");
        overdue().await?;
        ensure_eq!(it.increment("key").await?, 1, "increment");
        overdue().await?;
        let created = it.put("key", "new").if_absent().await?;
        ensure!(created.is_applied(), "put if absent gave {created:?}");

        let put = it.put("key", "new").if_revision(overdue().await?);
        ensure_eq!(put.await?, Rejected(None), "put if revision");
        let touch = it.touch("key").no_ttl().if_revision(overdue().await?);
        ensure_eq!(touch.await?, Rejected(None), "touch if revision");
        let delete = it.delete("key").if_revision(overdue().await?);
        ensure_eq!(delete.await?, Rejected(None), "delete if revision");
    }
    Ok(())
}

async fn t2_an_entry_lasts_exactly_until_its_deadline(cx: &Context) -> Verdict {
    let (writer, reader) = (job(&cx.open().await?), job(&cx.open().await?));
    let follow = async |ttl: Duration| {
        let key = &format!("{ttl:?}");
        let sent = Instant::now();
        writer.put(key, "value").ttl(ttl).await?;
        let written = Instant::now();
        loop {
            let age = written.elapsed();
            if reader.get(key).await?.is_none() {
                let age = sent.elapsed();
                ensure!(age + ms(1) >= ttl, "a TTL of {ttl:?} ended after {age:?}");
                return Ok(());
            }
            ensure!(age <= ttl + ms(1), "a TTL of {ttl:?} held after {age:?}");
            let left = ttl.saturating_sub(written.elapsed());
            sleep(left / 4).await;
        }
    };
    try_join_all([1, 15, 60, 250, 1300].map(ms).map(follow)).await?;
    Ok(())
}

async fn t2_a_renewal_fails_once_anyone_has_seen_the_entry_expired(cx: &Context) -> Verdict {
    const TTL: Duration = ms(40);
    let (holder, observer) = (job(&cx.open().await?), job(&cx.open().await?));
    let race = async |key: String, lead: Duration| {
        let due = Instant::now() + TTL;
        let revision = holder.put(&key, "held").ttl(TTL).await?;
        let renew = async {
            tokio::time::sleep_until(due + ms(2) - lead).await;
            Ok(holder.touch(&key).ttl(HOUR).if_revision(revision).await?)
        };
        let observe = async {
            tokio::time::sleep_until(due - ms(2)).await;
            loop {
                match observer.get(&key).await? {
                    Some(entry) if entry.revision() == revision => tokio::task::yield_now().await,
                    seen => return Verdict::Ok(seen.map(|entry| entry.revision())),
                }
            }
        };
        let racing = cx.within("the entry to change", try_join(renew, observe));
        let (renewal, seen) = racing.await??;
        ensure_eq!(
            renewal.applied(),
            seen,
            "the renewal, against what was seen"
        );
        let now = observer.get(&key).await?.map(|entry| entry.revision());
        ensure_eq!(now, seen, "a later read, against what was seen");
        Ok(())
    };
    for round in 0..8 {
        let races = (0..8).map(|lead| race(format!("{round}/{lead}"), ms(lead)));
        try_join_all(races).await?;
    }
    Ok(())
}

/// Only a fixture whose server has a clock that is off can tell that clock from the client's.
async fn t3_times_and_deadlines_are_on_the_stores_clock(cx: &Context) -> Verdict {
    // A backend may stamp writes from a coarse clock, or on another node than it asks for the time.
    const SLACK: Duration = ms(100);
    let store = cx.open().await?;
    let scoped = job(&store);
    let mut watch = scoped.watch("").await?;
    let before = store.info().await?.now;
    scoped.put("key", "value").ttl(HOUR).await?;
    let entry = entry_of(&scoped, "key").await?;
    scoped.delete("key").await?;
    let after = store.info().await?.now;

    let deadline = entry.written_at().saturating_add(HOUR);
    ensure_eq!(entry.expires_at(), Some(deadline), "the deadline");
    let events = next_events(cx, &mut watch, 2).await?;
    for time in events.iter().map(Event::time).chain([entry.written_at()]) {
        ensure!(
            before <= time.saturating_add(SLACK) && time <= after.saturating_add(SLACK),
            "a write between {before} and {after} on the store's clock has the time {time}"
        );
    }

    let soon = after.saturating_add(ms(50));
    let later = after.saturating_add(HOUR / 4);
    scoped.put("past", "").expires_at(before).await?;
    scoped.put("soon", "").expires_at(soon).await?;
    scoped.put("later", "").expires_at(later).await?;
    wait_until(&store, soon.saturating_add(SLACK)).await?;
    ensure_eq!(keys_of(&scoped, "").await?, ["later"], "the live keys");
    Ok(())
}

async fn t4_an_old_deadline_never_removes_a_newer_value(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let (first, second) = (job(&store), job(&cx.open().await?));
    let keys = ["cleared", "counted", "extended", "recreated", "touched"];
    let mut ttl = ms(100);
    // On a busy machine the overwrites may come too late to prove anything.
    let overwritten_in_time = async || {
        let mut watch = first.watch("").await?;
        ttl *= 2;
        in_bulk(keys.map(|key| first.put(key, "1").ttl(ttl))).await?;
        second.put("cleared", "2").await?;
        second.increment("counted").ttl(HOUR).await?;
        second.put("extended", "2").ttl(HOUR).await?;
        second.delete("recreated").await?;
        second.put("recreated", "2").await?;
        let touched = second.touch("touched").ttl(HOUR).await?;
        let events = events_so_far(cx, &first, &mut watch).await?;
        Ok(touched.is_some() && events.iter().all(|it| it.kind() != EventKind::Expired))
    };
    cx.eventually("overwrites before the deadline", overwritten_in_time)
        .await?;

    // Its expiry shows that a sweep has passed the old deadlines.
    let mut watch = first.watch("").await?;
    first.put("witness", "").ttl(ttl).await?;
    let mut events = next_events(cx, &mut watch, 2).await?;
    store.maintain(Maintenance::Routine).await?;
    events.extend(events_so_far(cx, &first, &mut watch).await?);
    let wanted = [EventKind::Added, EventKind::Expired].map(|kind| (kind, "witness"));
    ensure_eq!(outline(&events), wanted, "the events at the old deadlines");
    let left = keys_of(&first, "").await?.into_iter();
    let left = Vec::from_iter(left.filter(|key| key != MARKER));
    ensure_eq!(left, keys, "the keys left at the old deadlines");
    Ok(())
}

async fn t4_an_earlier_deadline_replaces_a_later_one(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let keys = ["counted", "put", "touched"].map(String::from);
    let mut watch = watch_expiry(&scoped).await?;
    in_bulk(keys.iter().map(|key| scoped.put(key, "1").ttl(HOUR))).await?;
    scoped.increment("counted").ttl(ms(20)).await?;
    scoped.put("put", "2").ttl(ms(20)).await?;
    scoped.touch("touched").ttl(ms(20)).await?;
    outlast(ms(20)).await;
    ensure_eq!(scoped.keys("").to_vec().await?, [], "the live keys");
    expiry_of_each(cx, &mut watch, &keys).await
}
