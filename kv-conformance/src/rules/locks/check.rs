//! K1 to K5: names, the check, leases and fencing.

use super::steps::*;
use crate::rules::prelude::*;
use kv_lock::{Check, Fenced, Fencing, Idle, Lease, Lock, Release, Renewal, RunMode, Token};

pub(super) const RULES: &[Rule] = rules![
    k1_names_that_look_alike_are_different_locks,
    k1_a_lock_has_defaults_and_is_not_reentrant,
    k2_exactly_one_of_many_contenders_gets_idle,
    k2_running_reports_the_owner_last_update_and_deadline,
    k3_test_mode_neither_takes_nor_disturbs_the_lock,
    k4_lease_text_renews_and_releases_from_another_handle,
    k4_an_expired_lease_neither_recreates_the_lock_nor_touches_its_successor,
    k4_a_lease_is_an_error_on_another_store,
    k4_held_locks_are_listed_and_can_be_broken,
    k5_tokens_rise_across_release_expiry_and_break_and_survive_renewal,
    k5_a_fenced_value_refuses_a_former_holder,
    k5_of_racing_fenced_writes_the_highest_token_wins,
];

async fn k1_names_that_look_alike_are_different_locks(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let longest_namespace = "é".repeat(kv_lock::MAX_NAMESPACE_BYTES / 2);
    let longest_id = "é".repeat(kv_lock::MAX_ID_BYTES / 2);
    let names = [
        ("a:b", "c"),
        ("a", "b:c"),
        ("a.b", "c"),
        ("a", "b.c"),
        ("a", "b"),
        ("a", "b.0"),
        ("a", "b."),
        ("a", "B"),
        ("a", "b "),
        ("a", "*"),
        ("a", "> {\0}🔒"),
        (longest_namespace.as_str(), longest_id.as_str()),
    ];
    for (namespace, id) in names {
        let lock = Lock::in_namespace(&store, namespace, id)?.ttl(HOUR)?;
        let lock = lock.limit(2)?;
        let tokens = [lease_of(&lock).await?, lease_of(&lock).await?].map(|it| Some(it.token()));
        let status = lock.status().await?;
        let holders: Vec<_> = status.holders().iter().map(|it| it.token()).collect();
        ensure_eq!(holders, tokens, "the holders of {}", lock.name());
    }
    for (namespace, id) in [("", "id"), (" ", "id"), ("space", ""), ("space", "\t")] {
        let lock = Lock::in_namespace(&store, namespace, id);
        refused(lock, ErrorKind::InvalidInput, "a blank name")?;
    }
    Ok(())
}

async fn k1_a_lock_has_defaults_and_is_not_reentrant(cx: &Context) -> Verdict {
    let lock = Lock::new(&cx.open().await?, "job")?;
    ensure_eq!(lock.name().namespace(), "executions", "the namespace");
    let _guard = lock.acquire().await?;
    let again = lock.try_acquire().await?;
    ensure!(again.is_none(), "the holder took its own lock again");
    let holder = holder_of(&lock).await?;
    let deadline = holder.last_update().saturating_add(ms(120_000));
    ensure_eq!(holder.expires_at(), deadline, "the default deadline");
    Ok(())
}

async fn k2_exactly_one_of_many_contenders_gets_idle(cx: &Context) -> Verdict {
    let (store, locks) = (cx.open().await?, contenders(cx, 24, 1).await?);
    for round in 0..5 {
        let check = |lock: Lock| async move { Ok(lock.check().await?.into_lease()) };
        let leases = in_parallel(locks.iter().cloned().map(check)).await?;
        let leases: Vec<_> = leases.into_iter().flatten().collect();
        ensure_eq!(leases.len(), 1, "the winners of round {round}");
        leases[0].release(&store).await?;
    }
    Ok(())
}

async fn k2_running_reports_the_owner_last_update_and_deadline(cx: &Context) -> Verdict {
    let (store, other) = (cx.open().await?, open_lock(cx).await?);
    let lease = lease_of(&durable(&store, "job")?.owner("node \"7\"\n")).await?;
    let taken = holder_of(&other).await?;
    ensure_eq!(taken.owner(), "node \"7\"\n", "the owner");
    ensure_eq!(taken.token(), Some(lease.token()), "the token");
    let deadline = taken.last_update().saturating_add(HOUR);
    ensure_eq!(taken.expires_at(), deadline, "the deadline");

    wait_until(&store, taken.last_update().saturating_add(ms(30))).await?;
    let _ = lease.with_ttl(2 * HOUR)?.renew(&store).await?;
    let renewed = holder_of(&other).await?;
    let moved = renewed.last_update() > taken.last_update();
    ensure!(moved, "renewal made {renewed:?} of {taken:?}");
    let deadline = renewed.last_update().saturating_add(2 * HOUR);
    ensure_eq!(renewed.expires_at(), deadline, "the renewed deadline");
    Ok(())
}

async fn k3_test_mode_neither_takes_nor_disturbs_the_lock(cx: &Context) -> Verdict {
    let lock = open_lock(cx).await?;
    let bypass = async || {
        let check = lock.check_as(RunMode::Test { ignore_lock: true }).await?;
        ensure_eq!(check, Check::Idle(Idle::TestMode), "a check in test mode");
        Ok(())
    };
    bypass().await?;
    lease_of(&lock).await?;
    let before = holder_of(&lock).await?;
    bypass().await?;
    let heeding = lock.check_as(RunMode::Test { ignore_lock: false }).await?;
    ensure_eq!(
        heeding,
        Check::Running(before),
        "a test that heeds the lock"
    );
    Ok(())
}

/// Fails unless a renewal and then a release with `lease` have these outcomes.
async fn ensure_outcomes(store: &Store, lease: &Lease, wanted: (Renewal, Release)) -> Verdict {
    let got = (lease.renew(store).await?, lease.release(store).await?);
    ensure_eq!(got, wanted, "a renewal and a release");
    Ok(())
}

async fn k4_lease_text_renews_and_releases_from_another_handle(cx: &Context) -> Verdict {
    let (lock, other) = (open_lock(cx).await?, cx.open().await?);
    let lease: Lease = lease_of(&lock).await?.to_string().parse()?;
    ensure_outcomes(&other, &lease, (Renewal::Renewed, Release::Released)).await?;
    ensure_outcomes(&other, &lease, (Renewal::Expired, Release::Expired)).await?;
    lease_of(&lock).await.map(drop)
}

async fn k4_an_expired_lease_neither_recreates_the_lock_nor_touches_its_successor(
    cx: &Context,
) -> Verdict {
    let store = cx.open().await?;
    let lock = durable(&store, "job")?;
    let expired = doomed_lease(&store, &lock, ms(5)).await?.with_ttl(HOUR)?;
    outlast(ms(5)).await;
    ensure_outcomes(&store, &expired, (Renewal::Expired, Release::Expired)).await?;

    lease_of(&lock).await?;
    let successor = holder_of(&lock).await?;
    ensure_outcomes(&store, &expired, (Renewal::Taken, Release::NotOwned)).await?;
    ensure_eq!(holder_of(&lock).await?, successor, "the successor");
    Ok(())
}

async fn k4_a_lease_is_an_error_on_another_store(cx: &Context) -> Verdict {
    let lease = lease_of(&open_lock(cx).await?).await?;
    let other = cx.open_with(cx.options("-other")?).await?;
    let namesake = durable(&other, "job")?;
    lease_of(&namesake).await?;
    let foreign = ErrorKind::InvalidInput;
    refused(lease.renew(&other).await, foreign, "a foreign renewal")?;
    refused(lease.release(&other).await, foreign, "a foreign release")?;
    holder_of(&namesake).await.map(drop)
}

async fn k4_held_locks_are_listed_and_can_be_broken(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let (lock, pool) = (durable(&store, "z")?, durable(&store, "pool")?.limit(3)?);
    let lease = lease_of(&lock).await?;
    let _permits = (lease_of(&pool).await?, lease_of(&pool).await?);
    lease_of(&Lock::in_namespace(&store, "elsewhere", "a")?).await?;
    let waiter = queue(cx, &lock, 1).await?;

    let listed = kv_lock::list(&store, kv_lock::DEFAULT_NAMESPACE).await?;
    let outline = listed.iter();
    let outline = outline.map(|it| (it.name().id(), it.holders().len(), it.waiters()));
    let wanted = [("pool", 2, 0), ("z", 1, 1)];
    ensure_eq!(outline.collect::<Vec<_>>(), wanted, "the held locks");

    ensure!(lock.force_release().await?, "breaking found no holder");
    let _successor = served(cx, waiter).await?;
    ensure_outcomes(&store, &lease, (Renewal::Taken, Release::NotOwned)).await?;
    let pool = durable(&store, "pool")?;
    let broken = [pool.force_release().await?, pool.force_release().await?];
    ensure_eq!(broken, [true, false], "breaking a semaphore twice");
    ensure!(!pool.status().await?.is_held(), "a permit survived");
    Ok(())
}

async fn k5_tokens_rise_across_release_expiry_and_break_and_survive_renewal(
    cx: &Context,
) -> Verdict {
    let store = cx.open().await?;
    let lock = durable(&store, "job")?;
    let mut tokens = Vec::new();
    for ending in 0..6 {
        let lease = lease_of(&lock).await?;
        for _ in 0..2 {
            let _ = lease.renew(&store).await?;
            let token = holder_of(&lock).await?.token();
            ensure_eq!(token, Some(lease.token()), "the token after a renewal");
        }
        tokens.push(lease.token());
        match ending % 3 {
            0 => drop(lease.release(&store).await?),
            1 => drop(lock.force_release().await?),
            _ => drop(lease.with_ttl(ms(2))?.renew(&store).await?),
        }
        outlast(ms(2)).await;
        store.maintain(Maintenance::Routine).await?;
    }
    let rising = tokens.is_sorted_by(|earlier, later| earlier < later);
    ensure!(rising, "the tokens were {tokens:?}");
    Ok(())
}

async fn k5_a_fenced_value_refuses_a_former_holder(cx: &Context) -> Verdict {
    let lock = open_lock(cx).await?;
    let value = Fenced::new(&job(&cx.open().await?), "balance")?;
    let former = lease_of(&lock).await?.token();
    ensure_eq!(
        value.stamp(former).await?,
        Fencing::Accepted(None),
        "a stamp"
    );
    ensure_eq!(value.read().await?, None, "a value that has only a stamp");
    let _ = value.write(former, "100").await?;

    lock.force_release().await?;
    let highest = lease_of(&lock).await?.token();
    let read = value.stamp(highest).await?;
    ensure_eq!(read, Fencing::Accepted(Some("100".into())), "the read");
    let late = value.write(former, "0").await?;
    ensure_eq!(late, Fencing::Refused { highest }, "the late write");
    ensure_eq!(value.read().await?, Some("100".into()), "the value");
    Ok(())
}

async fn k5_of_racing_fenced_writes_the_highest_token_wins(cx: &Context) -> Verdict {
    let stores = [cx.open().await?, cx.open().await?];
    let write = |token: u64| {
        let value = Fenced::new(&job(&stores[token as usize % 2]), "value");
        async move { Ok(value?.write(Token::new(token), token.to_string()).await?) }
    };
    in_parallel([3, 12, 7, 1, 9, 4, 11, 2].map(write)).await?;
    let value = Fenced::new(&job(&stores[0]), "value")?.read().await?;
    ensure_eq!(value, Some("12".into()), "the value");
    Ok(())
}
