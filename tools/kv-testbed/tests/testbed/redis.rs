use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::Result;
use kv_testbed::{Redis, Reply};

/// The first line of the reply to the last of these commands, sent as an ordinary client.
fn answer(redis: &Redis, commands: &[&str]) -> Result<String> {
    let mut stream = TcpStream::connect(redis.address())?;
    stream.write_all((commands.join("\r\n") + "\r\n").as_bytes())?;
    Ok(BufReader::new(stream)
        .lines()
        .nth(commands.len() - 1)
        .unwrap()?)
}

#[test]
fn only_a_durable_server_keeps_its_data_through_a_kill() -> Result<()> {
    for (settings, expected) in [
        (Redis::builder().stock(), Reply::Nil),
        (Redis::builder(), Reply::Bytes("v".into())),
    ] {
        let redis = settings.start()?;
        redis.command(&["SET", "k", "v"])?;
        redis.kill()?;
        assert!(redis.command(&["PING"]).is_err());
        redis.restart()?;
        assert_eq!(redis.command(&["GET", "k"])?, expected);
    }
    Ok(())
}

#[test]
fn passwords_and_acl_rules_bind_clients_but_not_the_administrator() -> Result<()> {
    let redis = Redis::builder().password("p@ss").start()?;
    assert_eq!(redis.url(), format!("redis://:p%40ss@{}", redis.address()));
    assert!(answer(&redis, &["GET k"])?.starts_with("-NOAUTH"));
    assert_eq!(answer(&redis, &["AUTH p@ss"])?, "+OK");

    let redis = Redis::builder()
        .acl_user("app", "pw", "~* +@all -@dangerous")
        .start()?;
    assert!(answer(&redis, &["GET k"])?.starts_with("-NOAUTH"));
    assert!(answer(&redis, &["AUTH app pw", "FLUSHALL"])?.starts_with("-NOPERM"));
    assert_eq!(redis.command(&["FLUSHALL"])?.text(), Some("OK"));
    Ok(())
}

#[test]
fn tls_and_unix_socket_servers_serve_no_plain_tcp() -> Result<()> {
    let redis = Redis::builder().tls().start()?;
    let ca = redis.ca_file().unwrap().display();
    assert_eq!(redis.url(), format!("rediss://{}?ca={ca}", redis.address()));
    assert_eq!(
        redis.command(&["CONFIG", "GET", "port"])?.items()[1].text(),
        Some("0")
    );
    TcpStream::connect(redis.address())?;

    let redis = Redis::builder().unix_socket().start()?;
    assert_eq!(
        redis.url(),
        format!("redis+unix://{}", redis.socket_file().display())
    );
    assert!(TcpStream::connect(redis.address()).is_err());
    Ok(())
}

#[test]
fn sentinels_promote_the_replica_of_a_killed_primary() -> Result<()> {
    let deployment = Redis::builder().password("pw").proxied().start_sentinel()?;
    let replica = deployment.replica()?;
    let refusal = replica.command(&["SET", "k", "v"]).unwrap_err();
    assert!(refusal.to_string().starts_with("READONLY"));
    deployment.fail_over()?;
    assert_eq!(deployment.primary()?.address(), replica.address());
    replica.command(&["SET", "k", "v"])?;
    Ok(())
}

#[test]
fn a_migrated_slot_takes_its_keys_along() -> Result<()> {
    let cluster = Redis::builder().proxied().start_cluster()?;
    let slot = cluster.slot_of("{tag}")?;
    let old = &cluster.nodes()[cluster.owner_of(slot)?];
    old.command(&["MSET", "{tag}a", "1", "{tag}b", "2"])?;
    assert_eq!(cluster.occupied_slots()?, [slot]);

    let mut moved = 0;
    cluster.migrate_slot(slot, || moved += 1)?;
    assert_eq!(moved, 2);
    let new = &cluster.nodes()[cluster.owner_of(slot)?];
    assert_eq!(new.command(&["GET", "{tag}b"])?.text(), Some("2"));
    let redirect = old.command(&["GET", "{tag}b"]).unwrap_err().to_string();
    assert_eq!(
        redirect,
        format!("MOVED {slot} {}", new.proxy().unwrap().address())
    );
    Ok(())
}

#[test]
fn a_cluster_promotes_a_replica_that_has_missed_a_write() -> Result<()> {
    let cluster = Redis::builder().proxied().start_replicated_cluster()?;
    let slot = cluster.slot_of("{tag}")?;
    let primary = &cluster.nodes()[cluster.owner_of(slot)?];
    let replica = cluster.replica_of(slot)?;
    primary.command(&["SET", "{tag}k", "copied"])?;
    cluster.wait_until_settled()?;
    replica.cut_replication()?;
    primary.command(&["SET", "{tag}k", "missed"])?;

    let killed = cluster.fail_over(slot)?;
    assert_eq!(killed.address(), primary.address());
    replica.restore_replication()?;
    killed.restart()?;
    cluster.wait_until_settled()?;
    assert_eq!(replica.command(&["GET", "{tag}k"])?.text(), Some("copied"));
    assert_eq!(cluster.replica_of(slot)?.address(), killed.address());
    cluster.migrate_slot(slot, || ())
}

#[test]
fn a_cluster_node_that_has_forgotten_a_slot_takes_it_back() -> Result<()> {
    let cluster = Redis::builder().start_cluster()?;
    let slot = cluster.slot_of("{tag}")?;
    let owner = &cluster.nodes()[cluster.owner_of(slot)?];
    owner.command(&["CLUSTER", "DELSLOTS", &slot.to_string()])?;
    assert!(owner.command(&["SET", "{tag}k", "v"]).is_err());

    cluster.reclaim_slots()?;
    cluster.wait_until_settled()?;
    owner.command(&["SET", "{tag}k", "v"]).map(drop)
}
