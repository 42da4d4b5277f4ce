//! W1 to W7: reads, writes, revisions and conditions.

use super::prelude::*;
use Conditional::{Applied, Rejected};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) const RULES: &[Rule] = rules![
    w1_a_write_shows_at_once_through_every_handle,
    w1_concurrent_reads_and_writes_agree_on_one_order,
    w1_compare_and_swap_loses_no_update,
    w2_revisions_rise_across_delete_and_expiry,
    w2_revisions_rise_after_a_scope_is_cleaned_up,
    w2_revisions_rise_after_every_handle_has_closed,
    w3_get_gives_the_value_revision_time_and_deadline,
    w4_a_failed_condition_carries_the_current_entry,
    w4_one_of_many_creators_wins_and_the_rest_see_its_entry,
    w5_delete_says_whether_the_key_existed,
    w5_one_of_many_deleters_finds_the_key,
    w6_concurrent_increments_each_get_a_count_of_their_own,
    w6_counts_are_exact_decimal_text_over_the_whole_range,
    w6_a_failed_increment_leaves_the_entry_as_it_was,
    w7_touch_changes_the_ttl_and_keeps_the_value,
    w7_touch_and_delete_accept_a_revision,
];

/// Eight contenders for one scope, two on each of four handles.
async fn contenders(cx: &Context) -> Verdict<Vec<ScopedStore>> {
    let mut contenders = Vec::new();
    for _ in 0..4 {
        let scoped = job(&cx.open().await?);
        contenders.extend([scoped.clone(), scoped]);
    }
    Ok(contenders)
}

async fn w1_a_write_shows_at_once_through_every_handle(cx: &Context) -> Verdict {
    let handles = [job(&cx.open().await?), job(&cx.open().await?)];
    for round in 0..60 {
        let writer = &handles[round / 2 % 2];
        let wanted = match round % 5 {
            4 => writer.delete("key").await.map(|_| None)?,
            _ => Some(writer.put("key", round.to_string()).await?),
        };
        for reader in &handles {
            let read = reader.get("key").await?.map(|entry| entry.revision());
            ensure_eq!(read, wanted, "the revision read after write {round}");
        }
    }
    Ok(())
}

/// Revisions name the order, so a history is linearizable if no operation gives one below what had
/// been returned when it began, and each read gives the value that its revision wrote.
async fn w1_concurrent_reads_and_writes_agree_on_one_order(cx: &Context) -> Verdict {
    let contenders = contenders(cx).await?;
    let first = contenders[0].put("key", "first").await?;
    let returned = Arc::new(AtomicU64::new(first.get()));
    let clients = contenders.into_iter().enumerate().map(|(client, scoped)| {
        let returned = returned.clone();
        async move {
            let (mut writes, mut reads) = (Vec::new(), Vec::new());
            for turn in 0..60 {
                let floor = Revision::new(returned.load(Ordering::SeqCst));
                let revision = if (client + turn) % 3 == 0 {
                    let value = Value::from(format!("{client}/{turn}"));
                    let revision = scoped.put("key", &value).await?;
                    ensure!(revision > floor, "a put got {revision} after {floor}");
                    writes.push((revision, value));
                    revision
                } else {
                    let entry = entry_of(&scoped, "key").await?;
                    let revision = entry.revision();
                    ensure!(revision >= floor, "a get read {revision} after {floor}");
                    reads.push((revision, entry.into_value()));
                    revision
                };
                returned.fetch_max(revision.get(), Ordering::SeqCst);
            }
            Ok((writes, reads))
        }
    });
    let (writes, reads): (Vec<_>, Vec<_>) = in_parallel(clients).await?.into_iter().unzip();

    let mut written = std::collections::BTreeMap::from([(first, Value::from("first"))]);
    for (revision, value) in writes.concat() {
        let earlier = written.insert(revision, value);
        ensure!(earlier.is_none(), "two puts got revision {revision}");
    }
    for (revision, value) in reads.concat() {
        let wanted = written.get(&revision);
        ensure_eq!(Some(&value), wanted, "the value read at {revision}");
    }
    Ok(())
}

async fn w1_compare_and_swap_loses_no_update(cx: &Context) -> Verdict {
    const EACH: usize = 10;
    let contenders = contenders(cx).await?;
    let appenders = contenders.iter().cloned().map(|scoped| async move {
        let mut appended = 0;
        while appended < EACH {
            let seen = scoped.get("tally").await?;
            let longer = [seen.as_ref().map_or(&[][..], |it| it.value()), b"|"].concat();
            let swap = scoped.put("tally", longer);
            let swapped = swap.if_unchanged(seen.map(|it| it.revision())).await?;
            appended += usize::from(swapped.is_applied());
        }
        Ok(())
    });
    cx.within("the swaps", in_parallel(appenders)).await??;
    let tally = entry_of(&contenders[0], "tally").await?.value().len();
    ensure_eq!(tally, EACH * contenders.len(), "the swaps that survived");
    Ok(())
}

async fn w2_revisions_rise_across_delete_and_expiry(cx: &Context) -> Verdict {
    let (one, other) = (job(&cx.open().await?), job(&cx.open().await?));
    let mut revisions = vec![one.put("key", "1").await?, other.put("sibling", "").await?];
    revisions.push(other.increment("key").with_revision().await?.1);
    revisions.extend(one.touch("key").no_ttl().await?);
    other.delete("key").await?;
    revisions.push(put_overdue(&one, "key", "1").await?);
    let last = other.put("key", "1").await?;
    revisions.push(last);
    revisions.extend(one.delete("key").if_revision(last).await?.applied());
    let rising = revisions.is_sorted_by(|a, b| a < b);
    ensure!(rising, "the revisions do not rise: {revisions:?}");

    one.put("key", "1").await?;
    for stale in revisions {
        let swapped = other.put("key", "stale").if_revision(stale).await?;
        ensure!(!swapped.is_applied(), "stale revision {stale} matched");
    }
    Ok(())
}

async fn w2_revisions_rise_after_a_scope_is_cleaned_up(cx: &Context) -> Verdict {
    let store = open_with_history(cx, 1, 1).await?;
    let scoped = job(&store);
    let mut last = None;
    for _ in 0..3 {
        let newcomer = job(&cx.open().await?);
        let created = newcomer.put("key", "value").if_absent().await?.applied();
        ensure!(created > last, "got {created:?} after {last:?}");
        fill(&scoped, &numbered("key", 20)).await?;
        last = Some(put_overdue(&scoped, "brief", "").await?);
        scoped.clear("").await?;
        store.maintain(Maintenance::Routine).await?;
    }
    Ok(())
}

async fn w2_revisions_rise_after_every_handle_has_closed(cx: &Context) -> Verdict {
    let mut closed = None;
    for _ in 0..3 {
        let scoped = job(&cx.open_with(cx.options("")?).await?);
        let (revision, id) = (scoped.put("key", "").await?, scoped.store().id());
        if let Some((last, old_id)) = closed {
            // A store that lived in its handles is gone, and the new one must not pass for it.
            ensure_eq!(id == old_id, cx.is_durable(), "whether the id stayed");
            ensure!(
                id != old_id || revision > last,
                "got {revision} after {last}"
            );
        }
        let removal = scoped.delete("key").if_revision(revision).await?;
        closed = Some((removal.applied().unwrap_or(revision), id));
    }
    Ok(())
}

async fn w3_get_gives_the_value_revision_time_and_deadline(cx: &Context) -> Verdict {
    let (writer, reader) = (job(&cx.open().await?), job(&cx.open().await?));
    ensure_eq!(reader.get("key").await?, None, "a key never written");

    let revision = writer.put("key", "first").await?;
    let first = entry_of(&reader, "key").await?;
    let wanted = Entry::new("first".into(), revision, first.written_at(), None);
    ensure_eq!(first, wanted, "the entry");

    sleep(ms(30)).await;
    ensure_eq!(entry_of(&writer, "key").await?, first, "a later read");
    let revision = writer.put("key", "second").ttl(HOUR).await?;
    let second = entry_of(&reader, "key").await?;
    let time = second.written_at();
    ensure!(time > first.written_at(), "the time of last write stayed");
    let deadline = Some(time.saturating_add(HOUR));
    let wanted = Entry::new("second".into(), revision, time, deadline);
    ensure_eq!(second, wanted, "the rewritten entry");
    Ok(())
}

async fn w4_a_failed_condition_carries_the_current_entry(cx: &Context) -> Verdict {
    let (one, other) = (job(&cx.open().await?), job(&cx.open().await?));
    let stale = one.put("key", "first").await?;
    let swapped = other.put("key", "second").ttl(HOUR).if_revision(stale);
    let swapped = swapped.await?;
    let current = entry_of(&other, "key").await?;
    ensure_eq!(swapped, Applied(current.revision()), "a matching put");

    let mut watch = one.watch("").await?;
    let rejected = Rejected(Some(current.clone()));
    let created = one.put("key", "third").if_absent().await?;
    ensure_eq!(created, rejected, "a put if absent");
    let next = current.revision().get() + 1;
    for wrong in [0, stale.get(), next, 1 << 63, u64::MAX].map(Revision::new) {
        let swapped = one.put("key", "third").if_revision(wrong).await?;
        ensure_eq!(swapped, rejected, "a put if revision {wrong}");
        let swapped = one.put("absent", "third").if_revision(wrong).await?;
        ensure_eq!(swapped, Rejected(None), "a put if revision {wrong}");
    }
    ensure_eq!(entry_of(&one, "key").await?, current, "the entry");
    ensure_quiet(cx, &one, &mut watch, "failed conditions").await
}

async fn w4_one_of_many_creators_wins_and_the_rest_see_its_entry(cx: &Context) -> Verdict {
    let contenders = contenders(cx).await?;
    let judge = &contenders[0];
    for round in 0..15 {
        let creators = contenders.iter().cloned().enumerate();
        let creators = creators.map(|(number, scoped)| async move {
            Ok(scoped.put("key", number.to_string()).if_absent().await?)
        });
        let results = in_parallel(creators).await?;
        let entry = entry_of(judge, "key").await?;
        let winner: usize = entry.value().json()?;
        for (number, result) in results.into_iter().enumerate() {
            let wanted = match number == winner {
                true => Applied(entry.revision()),
                false => Rejected(Some(entry.clone())),
            };
            ensure_eq!(result, wanted, "creator {number} in round {round}");
        }
        if round % 2 == 0 {
            judge.delete("key").await?;
        } else {
            put_overdue(judge, "key", "overdue").await?;
        }
    }
    Ok(())
}

async fn w5_delete_says_whether_the_key_existed(cx: &Context) -> Verdict {
    let (one, other) = (job(&cx.open().await?), job(&cx.open().await?));
    let mut watch = one.watch("").await?;
    ensure!(!one.delete("key").await?, "a key never written existed");
    one.put("key", "").await?;
    ensure!(other.delete("key").await?, "a live key did not exist");
    ensure!(!one.delete("key").await?, "a deleted key existed");
    ensure_eq!(one.get("key").await?, None, "a deleted key");

    let events = events_so_far(cx, &one, &mut watch).await?;
    let wanted = [(EventKind::Added, "key"), (EventKind::Deleted, "key")];
    ensure_eq!(outline(&events), wanted, "the events");
    Ok(())
}

async fn w5_one_of_many_deleters_finds_the_key(cx: &Context) -> Verdict {
    let contenders = contenders(cx).await?;
    for _ in 0..15 {
        contenders[0].put("key", "value").await?;
        let deleters = contenders.iter().cloned();
        let deleters = deleters.map(|scoped| async move { Ok(scoped.delete("key").await?) });
        let found = in_parallel(deleters).await?.into_iter().filter(|it| *it);
        ensure_eq!(found.count(), 1, "the deleters that found the key");
    }
    Ok(())
}

async fn w6_concurrent_increments_each_get_a_count_of_their_own(cx: &Context) -> Verdict {
    const EACH: usize = 30;
    let contenders = contenders(cx).await?;
    let counters = contenders.iter().cloned().map(|scoped| async move {
        let mut counts = Vec::new();
        for _ in 0..EACH {
            counts.push(scoped.increment("count").await?);
        }
        Ok(counts)
    });
    let mut counts = in_parallel(counters).await?.concat();
    counts.sort_unstable();
    let total = (EACH * contenders.len()) as i64;
    ensure_eq!(counts, Vec::from_iter(1..=total), "the counts given out");
    let stored = entry_of(&contenders[0], "count").await?;
    ensure_eq!(stored.value(), &total.to_string(), "the stored count");
    Ok(())
}

async fn w6_counts_are_exact_decimal_text_over_the_whole_range(cx: &Context) -> Verdict {
    const PAST_DOUBLES: i64 = (1 << 53) + 1;
    let scoped = job(&cx.open().await?);
    let amounts: [&[i64]; 5] = [
        &[0, -1, 1, -7, 10],
        &[PAST_DOUBLES, 2, -PAST_DOUBLES],
        &[i64::MAX - 1, 1, 0, i64::MIN, -i64::MAX],
        &[i64::MIN, i64::MAX, 1],
        &[999_999_999_999_999_999, 1, -1],
    ];
    for amounts in amounts {
        let mut wanted = 0;
        for amount in amounts {
            wanted += amount;
            let count = scoped.increment("count").by(*amount).await?;
            ensure_eq!(count, wanted, "the count after adding {amount}");
            let stored = entry_of(&scoped, "count").await?;
            ensure_eq!(stored.value(), &wanted.to_string(), "the stored count");
        }
        scoped.delete("count").await?;
    }
    scoped.put("count", "-41").await?;
    ensure_eq!(scoped.increment("count").await?, -40, "a count put as text");
    Ok(())
}

async fn w6_a_failed_increment_leaves_the_entry_as_it_was(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    #[rustfmt::skip]
    let not_integers = [
        "", "-", "one", "1.0", "1e3", "0x1", "+1", "01", "-0", " 1", "1 ", "1\n", "1\0", "١",
        "9223372036854775808", "-9223372036854775809",
    ];
    let overflows = [
        ("9223372036854775807", 1),
        ("-9223372036854775808", -1),
        ("1", i64::MAX),
        ("-1", i64::MIN),
    ];
    let not_integers = not_integers.map(|value| (value, 1, ErrorKind::NotAnInteger));
    let overflows = overflows.map(|(value, amount)| (value, amount, ErrorKind::Overflow));
    let mut watch = scoped.watch("").await?;
    for (value, amount, kind) in not_integers.into_iter().chain(overflows) {
        scoped.put("count", value).ttl(HOUR).await?;
        let before = scoped.get("count").await?;
        let added = scoped.increment("count").by(amount).no_ttl().await;
        refused(added, kind, &format!("adding {amount} to {value:?}"))?;
        ensure_eq!(scoped.get("count").await?, before, "the entry");
    }
    let events = events_so_far(cx, &scoped, &mut watch).await?.len();
    let puts = not_integers.len() + overflows.len();
    ensure_eq!(events, puts, "the number of events");
    Ok(())
}

async fn w7_touch_changes_the_ttl_and_keeps_the_value(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let mut last = scoped.put("key", "value").await?;
    let mut watch = scoped.watch("").await?;
    for ttl in [Some(HOUR), Some(2 * HOUR), None, None] {
        let touched = match ttl {
            Some(ttl) => scoped.touch("key").ttl(ttl).await?,
            None => scoped.touch("key").no_ttl().await?,
        };
        let entry = entry_of(&scoped, "key").await?;
        ensure!(entry.revision() > last, "touch gave no new revision");
        last = entry.revision();
        ensure_eq!(touched, Some(last), "the result of touch");
        ensure_eq!(entry.value(), "value", "the value after touch");
        let deadline = ttl.map(|ttl| entry.written_at().saturating_add(ttl));
        ensure_eq!(entry.expires_at(), deadline, "the deadline after touch");

        let event = next_event(cx, &mut watch).await?;
        let got = (event.kind(), event.revision(), event.expires_at());
        ensure_eq!(got, (EventKind::Updated, last, deadline), "the event");
        let values = [event.value(), event.old_value().known()];
        ensure_eq!(values, [Some(entry.value()); 2], "the event's values");
    }
    let touched = scoped.touch("absent").ttl(HOUR).await?;
    ensure_eq!(touched, None, "touching an absent key");
    ensure_quiet(cx, &scoped, &mut watch, "touching an absent key").await
}

async fn w7_touch_and_delete_accept_a_revision(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let stale = scoped.put("key", "value").await?;
    let touched = scoped.touch("key").ttl(HOUR).if_revision(stale).await?;
    let entry = entry_of(&scoped, "key").await?;
    let current = entry.revision();
    ensure_eq!(touched, Applied(current), "a matching touch");

    let rejected = Rejected(Some(entry));
    let touched = scoped.touch("key").no_ttl().if_revision(stale).await?;
    ensure_eq!(touched, rejected, "a stale touch");
    let deleted = scoped.delete("key").if_revision(stale).await?;
    ensure_eq!(deleted, rejected, "a stale delete");

    let Applied(removal) = scoped.delete("key").if_revision(current).await? else {
        fail!("a delete at the current revision was rejected");
    };
    for revision in [current, removal] {
        let touched = scoped.touch("key").no_ttl().if_revision(revision).await?;
        ensure_eq!(touched, Rejected(None), "touching a deleted key");
        let deleted = scoped.delete("key").if_revision(revision).await?;
        ensure_eq!(deleted, Rejected(None), "deleting a deleted key");
        let put = scoped.put("key", "back").if_revision(revision).await?;
        ensure_eq!(put, Rejected(None), "swapping a deleted key");
    }
    Ok(())
}
