use kv_core::backend::{Secret, StoreUrl};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;

fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

proptest! {
    #[test]
    fn escaped_parts_come_back_unchanged(
        user in "\\PC{1,8}", password in "\\PC{1,8}", path in "\\PC{0,8}", value in "\\PC{0,8}",
    ) {
        let [u, p, f, v] = [&user, &password, &path, &value].map(|text| escape(text));
        let url: StoreUrl = format!("Redis://{u}:{p}@a:1,[::1]:2/{f}?Name={v}").parse()?;
        prop_assert_eq!(url.scheme(), "redis");
        prop_assert_eq!(url.user().map(Secret::expose), Some(&*user));
        prop_assert_eq!(url.password().map(Secret::expose), Some(&*password));
        let hosts: Vec<_> = url.hosts().iter().map(|it| (it.name(), it.port())).collect();
        prop_assert_eq!(hosts, [("a", Some(1)), ("::1", Some(2))]);
        prop_assert_eq!(url.path(), format!("/{path}"));
        prop_assert_eq!(url.parameter("name"), Some(&*value));
    }

    #[test]
    fn an_unescaped_password_is_never_shown(
        before in "([/?@:,#%&= 1]|://|:///|redis://|,redis://){0,4}",
        after in "([/?@:,#%&= 1]|://|:///|redis://|,redis://){0,4}",
    ) {
        let shown = match format!("redis://user:{before}sesame{after}@host/0").parse::<StoreUrl>() {
            Ok(url) => format!("{url} {url:?} {:?} {:?}", url.password(), url.allow_parameters(&[])),
            Err(error) => format!("{error:?}"),
        };
        prop_assert!(!shown.contains("sesame"), "{}", shown);
    }
}

#[test]
fn each_host_may_repeat_the_scheme_and_the_credentials() {
    let url: StoreUrl = "nats://u:p@a:1/, nats://u:p@b:2".parse().unwrap();
    assert_eq!(url.to_string(), "nats://a:1,b:2");
    assert!("nats://u:p@a,nats://u:q@b".parse::<StoreUrl>().is_err());
}

#[test]
fn a_path_without_a_host_may_hold_an_at_sign() {
    let url: StoreUrl = "redis+unix:///run/redis@main.sock".parse().unwrap();
    assert_eq!(url.path(), "/run/redis@main.sock");
}

#[test]
fn a_malformed_url_names_the_cause() {
    let cases = [
        ("localhost:6379", "SCHEME://"),
        ("redis://host:99999", "port"),
        ("redis://::1", "brackets"),
        ("redis://[::1", "brackets"),
        ("redis://:6379", "a host is not"),
        ("redis://host?a=1&A=2", "twice"),
        ("redis://user:pass/word@host", "%2F"),
        ("redis://user:1/:///word@host", "%2F"),
        ("redis://host/%FF", "UTF-8"),
    ];
    for (text, cause) in cases {
        let error = text.parse::<StoreUrl>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_secret_in_the_wrong_place_is_never_shown_and_long_input_is_cut() {
    let long = "x".repeat(5_000);
    for tail in [
        "?sesame",
        "?sesame=",
        "?sesame==",
        "?db=1&sesame",
        "?password:sesame",
        "?password=sesame",
        "?1sesame=2",
        "#sesame",
        "&password=sesame",
        ";password=sesame",
        " sesame",
        ":sesame",
        ":6379,password=sesame,ssl=True",
        "/0&password=sesame",
        "/0#sesame",
        &long,
        &format!("/{long}"),
        &format!("?{long}=1"),
        &format!("?a={}", long.repeat(1_000)),
    ] {
        let shown = match format!("redis://host{tail}").parse::<StoreUrl>() {
            Ok(url) => format!("{url} {url:?} {:?}", url.allow_parameters(&["db"])),
            Err(error) => format!("{error:?}"),
        };
        assert!(!shown.contains("sesame") && shown.len() < 1_000, "{shown}");
    }
}

#[test]
fn a_host_is_written_as_it_is_read() {
    let url: StoreUrl = "nats://A.example,[::1],[FE80::1%eth0]:1".parse().unwrap();
    let hosts = url.hosts().iter().map(|it| it.or_port(4222).to_string());
    let expected = ["a.example:4222", "[::1]:4222", "[fe80::1%eth0]:1"];
    assert_eq!(hosts.collect::<Vec<_>>(), expected);
}
