use super::*;
use kv_core::ErrorKind;
use proptest::prelude::*;

fn parse(url: &str) -> Result<Target> {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(Target::parse(url, None))
}

/// The addresses, then the database, user and password of the data servers.
fn summary(url: &str) -> String {
    let (servers, data) = match parse(url).unwrap().topology {
        Topology::Single(server) => (vec![server.clone()], server),
        Topology::Cluster(seeds) => (seeds.clone(), seeds[0].clone()),
        Topology::Sentinel {
            sentinels, primary, ..
        } => (sentinels, primary),
    };
    let addresses: Vec<_> = servers.iter().map(|it| it.addr().to_string()).collect();
    let settings = data.redis_settings();
    let login = [settings.username(), settings.password()].map(|it| it.unwrap_or("-"));
    format!(
        "{} {} {}",
        addresses.join(","),
        settings.db(),
        login.join(" ")
    )
}

#[test]
fn each_form_gives_its_servers_and_settings() {
    for (url, expected) in [
        ("redis://cache", "cache:6379 0 - -"),
        (" REDIS://cache:7000/ ", "cache:7000 0 - -"),
        ("redis://:p%40ss@[::1]/3", "::1:6379 3 - p@ss"),
        ("rediss://me:pw@[::1]:7000?db=4", "::1:7000 4 me pw"),
        (
            "redis+unix:///run/r.sock?db=2&user=me&pass=pw",
            "/run/r.sock 2 me pw",
        ),
        ("redis+unix://:pw@/run/r.sock", "/run/r.sock 0 - pw"),
        ("redis+cluster://:pw@a,b:7001/0", "a:6379,b:7001 0 - pw"),
        (
            "rediss+sentinel://me:pw@a,b:5000/main/1",
            "a:26379,b:5000 1 me pw",
        ),
    ] {
        assert_eq!(summary(url), expected);
    }
}

#[test]
fn sentinels_get_their_own_credentials() {
    let url = "redis+sentinel://:data@a/main?sentinel_password=watch";
    let Topology::Sentinel { sentinels, .. } = parse(url).unwrap().topology else {
        panic!("not a Sentinel deployment");
    };
    assert_eq!(sentinels[0].redis_settings().password(), Some("watch"));
    assert_eq!(summary(url), "a:26379 0 - data");
}

#[test]
fn a_mistake_is_named() {
    for (url, cause) in [
        ("http://a", "not a Redis URL"),
        ("redis://", "no host"),
        ("redis://a,b", "redis+cluster://"),
        ("redis://a/orders", "database number"),
        ("redis://a/1?db=2", "twice"),
        ("redis://a?replicas=3", "wait_replicas"),
        ("redis://a?ca=ca.pem", "unknown parameter"),
        ("redis://a?shards=many", "whole number"),
        ("rediss://a?ca=absent.pem", "absent.pem"),
        ("rediss://a?ca=Cargo.toml", "PEM"),
        ("redis+unix://run/r.sock", "full path"),
        ("redis+cluster://a/1", "database 0"),
        ("redis+sentinel://a", "name the primary"),
        ("redis+sentinel://a/main&sentinel_password=x", "without a ?"),
        ("redis+unix:///run/r.sock&pass=x", "without a ?"),
    ] {
        let error = parse(url).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{url}: {error}");
    }
}

proptest! {
    #[test]
    fn no_url_shows_its_password(
        scheme in prop::sample::select(SCHEMES),
        rest in r"[a1:,/\[\]?&=%é]{0,12}",
    ) {
        let parsed = parse(&format!("{scheme}://me:hunter2@{rest}"));
        let shown = format!("{parsed:?}");
        prop_assert!(!shown.contains("hunter2"), "{}", shown);
    }
}
