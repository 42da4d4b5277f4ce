use crate::setup::*;
use kv_core::{ErrorKind, Filter};
use kv_redis::Builder;
use kv_testbed::{Redis, RedisSentinel};
use std::sync::Arc;
use tokio::task::spawn_blocking;

#[tokio::test]
async fn writes_and_watches_follow_the_failover_of_a_killed_primary() {
    let settings =
        Redis::builder().acl_user("worker", "secret", &format!("{} +select", documented_acl()));
    let deployment = Arc::new(settings.start_sentinel().unwrap());
    let store = open(format!("{}/2", deployment.url())).await;
    let counter = open(format!("{}/2", deployment.url())).await.cluster();
    let mut watch = store.watch(Filter::all()).await.unwrap();
    store.cluster().increment("a").await.unwrap();

    let misnamed = deployment.url().replace(RedisSentinel::NAME, "other");
    let misnamed = Builder::new(misnamed).options(patient()).open().await;
    assert_fails(misnamed, ErrorKind::InvalidInput, "\"other\"");

    let failing = deployment.clone();
    let failing = spawn_blocking(move || failing.fail_over().map(drop));
    failing.await.unwrap().unwrap();
    deployment.sentinels()[0].kill().unwrap();
    assert_eq!(counter.increment("a").await.unwrap(), 2);
    assert_eq!(next(&mut watch).await.unwrap().value().unwrap(), "1");
    assert_eq!(next(&mut watch).await.unwrap().value().unwrap(), "2");
    assert_eq!(
        open(format!("{}/2", deployment.url())).await.id(),
        store.id()
    );
}

#[tokio::test]
async fn a_write_that_is_stuck_on_a_frozen_primary_goes_to_its_successor() {
    let deployment = RedisSentinel::start().unwrap();
    let scope = open(deployment.url()).await.cluster();
    scope.increment("a").await.unwrap();

    deployment.primary().unwrap().pause().unwrap();
    assert_eq!(scope.increment("a").await.unwrap(), 2);
}

#[tokio::test]
async fn an_idle_handle_leaves_a_primary_that_was_replaced_while_it_was_up() {
    let deployment = RedisSentinel::start().unwrap();
    let store = open(deployment.url()).await;
    let successor = deployment.replica().unwrap().address().to_string();
    let fail_over = ["SENTINEL", "FAILOVER", RedisSentinel::NAME];
    let accepted = async || deployment.sentinels()[1].command(&fail_over).is_ok();
    until("a failover starts", accepted).await;
    until("the handle moves", async || {
        format!("{store:?}").contains(&successor)
    })
    .await;
    store.cluster().put("a", "").await.unwrap();
}

#[tokio::test]
async fn sentinels_take_a_password_of_their_own_and_are_not_taken_for_servers() {
    let deployment = RedisSentinel::start().unwrap();
    let (sentinel, server) = (
        deployment.sentinels()[0].address(),
        deployment.nodes()[0].address(),
    );
    let try_open = |url: String| Builder::new(url).options(patient()).open();
    let opened = try_open(format!("redis://{sentinel}")).await;
    assert_fails(opened, ErrorKind::Unsupported, "redis+sentinel://");
    let opened = try_open(format!("redis+sentinel://{server}/main")).await;
    assert_fails(opened, ErrorKind::Unsupported, "use redis://");

    run(&deployment.sentinels()[0], "ACL SETUSER default >secret");
    let url = format!("redis+sentinel://{sentinel}/{}", RedisSentinel::NAME);
    let opened = try_open(url.clone()).await;
    assert_fails(opened, ErrorKind::PermissionDenied, "sentinel_password");
    let store = open(format!("{url}?sentinel_password=secret")).await;
    store.cluster().put("a", "").await.unwrap();
}
