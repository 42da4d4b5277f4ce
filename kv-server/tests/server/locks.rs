//! Locks by their leases.

use crate::site::{Got, Site, until};
use kv_lock::Lock;
use serde_json::{Value, json};
use std::time::Duration;

pub(crate) const ACQUIRE: &str = "/v1/kv/locks/acquire";

/// Waits until so many are in the queue of the lock `job`.
pub(crate) async fn await_waiters(site: &Site, count: usize) {
    let lock = Lock::new(&site.direct().await, "job").unwrap();
    until(async || lock.status().await.unwrap().waiters() == count).await;
}

pub(crate) fn wait(site: &Site) -> tokio::task::JoinHandle<Got> {
    let request = site.ask(&format!("POST {ACQUIRE}"));
    tokio::spawn(request.json(json!({"name": "job", "wait": "1h"})).send())
}

async fn with_lease(site: &Site, verb: &str, grant: &Value) -> Value {
    let route = format!("/v1/kv/locks/{verb}");
    site.post(&route, json!({"lease": grant["lease"]})).await["state"].clone()
}

#[tokio::test]
async fn a_lease_renews_and_releases_its_own_grant_only() {
    let site = Site::start().await;
    let first = site
        .post(ACQUIRE, json!({"name": "job", "owner": "cron"}))
        .await;
    assert_eq!(first["state"], "idle");
    for wait in [json!(0), json!("20ms")] {
        let busy = site
            .post(ACQUIRE, json!({"name": "job", "wait": wait}))
            .await;
        assert_eq!(
            (&busy["state"], &busy["owner"]),
            (&json!("running"), &json!("cron"))
        );
    }
    assert_eq!(with_lease(&site, "renew", &first).await, "renewed");
    assert_eq!(with_lease(&site, "release", &first).await, "released");

    let second = site.post(ACQUIRE, json!({"name": "job"})).await;
    let token = |grant: &Value| grant["token"].as_str().unwrap().parse::<u64>().unwrap();
    assert!(token(&second) > token(&first));
    assert_eq!(with_lease(&site, "renew", &first).await, "taken");
    assert_eq!(with_lease(&site, "release", &first).await, "not_owned");
    assert_eq!(
        site.post(ACQUIRE, json!({"name": "job"})).await["owner"],
        "admin"
    );
    for state in ["idle", "idle", "running"] {
        let request = json!({"name": "job", "namespace": "pool", "limit": 2});
        assert_eq!(site.post(ACQUIRE, request).await["state"], state);
    }
}

#[tokio::test]
async fn waiters_are_served_in_turn_and_one_that_hangs_up_leaves_the_queue() {
    let site = Site::start().await;
    let mut grant = site.post(ACQUIRE, json!({"name": "job"})).await;
    let mut waiters = Vec::new();
    for count in 1..=3 {
        waiters.push(wait(&site));
        await_waiters(&site, count).await;
    }
    waiters.remove(0).abort();
    await_waiters(&site, 2).await;
    for waiter in waiters {
        assert_eq!(with_lease(&site, "release", &grant).await, "released");
        grant = waiter.await.unwrap().ok();
        assert_eq!(grant["state"], "idle");
    }
}

#[tokio::test]
async fn a_long_wait_starts_its_reply_early_and_is_still_json_in_the_end() {
    let site = Site::with(|it| it.heartbeat = Duration::from_millis(20)).await;
    let grant = site.post(ACQUIRE, json!({"name": "job"})).await;
    let request = || {
        site.ask(&format!("POST {ACQUIRE}"))
            .json(json!({"name": "job", "wait": "1h"}))
    };
    let leaver = request().start().await;
    await_waiters(&site, 1).await;
    drop(leaver);
    await_waiters(&site, 0).await;

    let started = request().start().await;
    assert_eq!(started.headers()["x-accel-buffering"], "no");
    with_lease(&site, "release", &grant).await;
    let got = Got::whole(started).await;
    assert!(got.body.starts_with(b"\n"), "{got:?}");
    assert_eq!(got.ok()["state"], "idle");
}
