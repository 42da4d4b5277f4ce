use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kv_testbed::{Nats, NatsCluster, wait_for};
use serde_json::{Value, json};

/// Connects with the fields that `login` derives from the greeting, and returns the verdict.
fn log_in(nats: &Nats, login: impl FnOnce(&Value) -> Value) -> Result<String> {
    let mut stream = TcpStream::connect(nats.address())?;
    let mut lines = BufReader::new(stream.try_clone()?).lines();
    let greeting = serde_json::from_str(&lines.next().unwrap()?["INFO ".len()..])?;
    stream.write_all(format!("CONNECT {}\r\n", login(&greeting)).as_bytes())?;
    Ok(lines.next().unwrap()?)
}

#[test]
fn a_stream_survives_a_kill() -> Result<()> {
    let nats = Nats::builder()
        .durable()
        .token("t0ken")
        .domain("hub")
        .start()?;
    assert_eq!(
        nats.url(),
        format!("nats://t0ken@{}?domain=hub", nats.address())
    );
    let request = |subject, body| wait_for("a reply", || nats.request(subject, body));
    request("$JS.API.STREAM.CREATE.s", r#"{"name":"s"}"#)?;
    request("s", "message")?;
    nats.kill()?;
    assert!(nats.request("$JS.API.INFO", "").is_err());
    nats.restart()?;
    assert_eq!(
        request("$JS.hub.API.STREAM.INFO.s", "")?["state"]["last_seq"],
        1
    );
    Ok(())
}

#[test]
fn each_kind_of_login_admits_its_user_and_nobody_else() -> Result<()> {
    let settings = Nats::builder;
    for settings in [
        settings().user("app", "pw"),
        settings().nkey(),
        settings().operator(),
    ] {
        let nats = settings.start()?;
        assert!(log_in(&nats, |_| json!({}))?.contains("Authorization Violation"));
        let verdict = log_in(&nats, |greeting| {
            let Some(seed) = nats.nkey_seed() else {
                return json!({"user": "app", "pass": "pw"});
            };
            let nonce = greeting["nonce"].as_str().unwrap().as_bytes();
            let signature = nkeys::KeyPair::from_seed(&seed)
                .unwrap()
                .sign(nonce)
                .unwrap();
            let signature = BASE64_URL_SAFE_NO_PAD.encode(signature);
            match nats
                .credentials_file()
                .map(|file| std::fs::read_to_string(file).unwrap())
            {
                Some(credentials) => json!({"jwt": credentials.lines().nth(1), "sig": signature}),
                None => json!({"nkey": nats.nkey_public_key(), "sig": signature}),
            }
        })?;
        assert_eq!(verdict, "+OK");
    }
    Ok(())
}

#[test]
fn the_greeting_shows_tls_and_the_absence_of_jetstream() -> Result<()> {
    let nats = Nats::builder().tls().without_jetstream().start()?;
    assert!(nats.url().starts_with("tls://"));
    let greeting = BufReader::new(TcpStream::connect(nats.address())?)
        .lines()
        .next()
        .unwrap()?;
    assert!(greeting.contains(r#""tls_required":true"#), "{greeting}");
    assert!(!greeting.contains(r#""jetstream":true"#), "{greeting}");
    assert!(greeting.contains(&nats.version().to_string()), "{greeting}");
    Ok(())
}

#[test]
fn a_cluster_replaces_a_killed_stream_leader() -> Result<()> {
    let cluster = with_a_stream(NatsCluster::start()?)?;
    let leader = cluster.stream_leader("s")?;
    leader.kill()?;
    assert_ne!(cluster.stream_leader("s")?.address(), leader.address());
    Ok(())
}

#[test]
fn a_leader_that_is_cut_off_is_replaced_and_catches_up_later() -> Result<()> {
    let cluster = with_a_stream(Nats::builder().proxied().start_cluster()?)?;
    let old = cluster.stream_leader("s")?;
    let routes = cluster.routes_of(old);
    routes.iter().for_each(|route| route.blackhole());
    wait_for("another leader", || {
        ensure!(cluster.stream_leader("s")?.address() != old.address());
        Ok(())
    })?;
    assert!(old.request("s", "message").is_err());
    routes.iter().for_each(|route| route.heal());
    cluster.wait_until_current("s")?;
    wait_for("a write", || old.request("s", "message")).map(drop)
}

fn with_a_stream(cluster: NatsCluster) -> Result<NatsCluster> {
    let stream = r#"{"name":"s","num_replicas":3}"#;
    wait_for("the stream", || {
        cluster.nodes()[1].request("$JS.API.STREAM.CREATE.s", stream)
    })?;
    cluster.wait_until_current("s")?;
    Ok(cluster)
}

#[test]
fn a_current_server_keeps_the_setting_for_atomic_batches() {
    let server = Nats::builder().current().start().unwrap();
    let config = r#"{"name": "batches", "allow_atomic": true}"#;
    let create = || server.request("$JS.API.STREAM.CREATE.batches", config);
    let created = kv_testbed::wait_for("the stream", create).unwrap();
    assert_eq!(created["config"]["allow_atomic"], true);
}
