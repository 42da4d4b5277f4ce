use crate::setup::*;
use kv_core::{ConnectionState, ErrorKind, Options, Result, Store};
use kv_nats::Builder;
use kv_testbed::{Certificate, Nats, Port, Proxy};
use std::fs;

async fn open_with_file(server: &Nats, contents: impl AsRef<[u8]>) -> Result<Store> {
    let path = server.folder().join("login");
    fs::write(&path, contents).unwrap();
    builder(server.url()).credentials_file(path).open().await
}

fn nkey_json(server: &Nats) -> String {
    let seed = server.nkey_seed().unwrap();
    format!("{{\n  \"nkey\": {{\n    \"seed\": \"{seed}\"\n  }}\n}}\n")
}

fn creds(server: &Nats) -> String {
    fs::read_to_string(server.credentials_file().unwrap()).unwrap()
}

fn as_people_save_it(text: &str) -> [String; 5] {
    [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace('\n', "  \n\n"),
        text.replace('\n', "\n\t"),
        text.trim_end().to_owned(),
    ]
}

#[tokio::test]
async fn a_password_may_hold_any_character_and_is_never_shown() {
    let server = Nats::builder().user("worker", "p@ss:w/rd?#%,");
    let server = server.start().unwrap();
    let store = open(server.url()).await;
    exercise(&store).await;
    let shown = format!("{store:?} {:?}", builder(server.url()));
    assert!(!shown.contains("ss:w") && !shown.contains("%40"), "{shown}");
}

#[tokio::test]
async fn a_token_logs_in_and_is_never_shown() {
    let server = Nats::builder().token("open-sesame").start().unwrap();
    let store = open(server.url()).await;
    exercise(&store).await;
    let shown = format!("{store:?} {:?}", builder(server.url()));
    assert!(!shown.contains("sesame"), "{shown}");
}

#[tokio::test]
async fn a_wrong_or_missing_login_is_refused_without_being_shown() {
    let server = Nats::builder().user("worker", "right").start().unwrap();
    for login in ["worker:guess@", "guess@", ""] {
        let opened = builder(format!("nats://{login}{}", server.address())).open();
        let error = assert_fails(opened.await, ErrorKind::PermissionDenied, "credentials");
        assert!(!format!("{error} {error:?}").contains("guess"), "{error}");
    }
}

#[tokio::test]
async fn an_nkey_file_logs_in_however_it_was_saved() {
    let server = Nats::builder().nkey().start().unwrap();
    let json = nkey_json(&server);
    exercise(&open_with_file(&server, &json).await.unwrap()).await;
    let bare = server.nkey_seed().unwrap() + "\n";
    for saved in [json, bare].map(|it| as_people_save_it(&it)).concat() {
        open_with_file(&server, saved).await.unwrap();
    }
}

#[tokio::test]
async fn a_creds_file_logs_in_however_it_was_saved_and_again_after_a_restart() {
    let server = Nats::builder().operator().start().unwrap();
    let creds = creds(&server);
    for saved in as_people_save_it(&creds) {
        open_with_file(&server, saved).await.unwrap();
    }
    let store = open_with_file(&server, &creds).await.unwrap();
    crash(&server, &store).await;
    exercise(&store).await;
}

#[tokio::test]
async fn another_servers_credentials_are_refused() {
    let [server, other] = [(); 2].map(|()| Nats::builder().operator().start().unwrap());
    for contents in [creds(&other), nkey_json(&other)] {
        let opened = open_with_file(&server, contents).await;
        assert_fails(opened, ErrorKind::PermissionDenied, "credentials");
    }
}

#[tokio::test]
async fn a_credentials_file_that_cannot_be_used_is_explained_without_its_contents() {
    let server = Nats::builder().nkey().start().unwrap();
    let (json, seed) = (nkey_json(&server), server.nkey_seed().unwrap());
    let utf16 = format!("\u{feff}{json}");
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes);
    let cases: [(Vec<u8>, &str); 7] = [
        (Vec::new(), "must be a .creds file"),
        (seed[..40].into(), "seed"),
        (json.replace("nkey", "key").into(), "must be a .creds file"),
        (json.replace('}', "").into(), "must be a .creds file"),
        (json.replace(&seed, &seed[..40]).into(), "seed"),
        (utf16.collect(), "UTF-8"),
        (json.repeat(20_000).into(), "larger than 1 MiB"),
    ];
    for (contents, cause) in cases {
        let opened = open_with_file(&server, contents).await;
        let error = assert_fails(opened, ErrorKind::InvalidInput, cause);
        assert!(!format!("{error:?}").contains(&seed[..20]), "{error}");
    }
    let missing = builder(server.url()).credentials_file(server.folder().join("absent.creds"));
    assert_fails(missing.open().await, ErrorKind::InvalidInput, "absent");
}

#[tokio::test]
async fn tls_works_with_the_servers_authority_and_no_other() {
    let [server, other] = [(); 2].map(|()| Nats::builder().tls().token("t").start().unwrap());
    exercise(&open(server.url()).await).await;

    let address = server.address();
    let foreign = format!("?ca={}", other.ca_file().unwrap().display());
    for query in ["", &foreign] {
        let opened = builder(format!("tls://t@{address}{query}")).open().await;
        assert_fails(opened, ErrorKind::PermissionDenied, "certificate");
    }
    for file in ["absent.pem", "nats.conf"] {
        let path = server.folder().join(file);
        let opened = builder(format!("tls://t@{address}?ca={}", path.display())).open();
        assert_fails(opened.await, ErrorKind::InvalidInput, file);
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_as_its_own_ca_and_no_provider_is_installed() {
    let server = Nats::builder().tls().start().unwrap();
    Certificate::SelfSigned.write_in(server.folder()).unwrap();
    server.restart().unwrap();
    let ca = server.ca_file().unwrap();
    let saved_on_windows = fs::read_to_string(ca).unwrap().replace('\n', "\r\n");
    fs::write(ca, format!("\u{feff}{saved_on_windows}")).unwrap();
    exercise(&open(server.url()).await).await;

    // The server asks for TLS, though the URL does not.
    let opened = builder(server.address().to_string()).open().await;
    assert_fails(opened, ErrorKind::PermissionDenied, "ca=PATH");
    assert!(async_nats::rustls::crypto::CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let server = Nats::builder().tls().start().unwrap();
    let file = |name| server.folder().join(name).display().to_string();
    let verify = format!("tls {{ verify: true, ca_file: {:?},", file("ca.pem"));
    restart_with(&server, "tls {", &verify);

    assert!(builder(server.url()).open().await.is_err());
    let url = format!("{}&cert={}", server.url(), file("server.pem"));
    assert_fails(builder(&url).open().await, ErrorKind::InvalidInput, "both");
    exercise(&open(format!("{url}&key={}", file("server.key"))).await).await;
}

#[tokio::test]
async fn asking_for_tls_never_falls_back_to_plain_text() {
    let (plain, secure) = (
        Nats::start().unwrap(),
        Nats::builder().tls().start().unwrap(),
    );
    let (address, ca) = (plain.address(), secure.ca_file().unwrap().display());
    for url in [format!("tls://{address}"), format!("{address}?ca={ca}")] {
        let builder = Builder::new(url).options(Options::new().timeout(SHORT));
        assert!(builder.open().await.is_err());
    }
    assert!(plain.request("$JS.API.STREAM.INFO.KV_kv", "").is_err());
}

#[tokio::test]
async fn a_domain_reaches_the_hubs_bucket_through_a_leaf_with_a_bucket_of_the_same_name() {
    let port = Port::reserve().unwrap();
    let address = port.address();
    let listen = format!("leafnodes {{ listen: \"{address}\" }}");
    let hub = Nats::builder()
        .domain("hub")
        .config(listen)
        .start()
        .unwrap();
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats://{address}\" }}] }}");
    let leaf = Nats::builder().domain("edge").config(remote);
    let leaf = leaf.start().unwrap();
    let (at_hub, at_leaf) = (open(hub.url()).await, open(leaf.url()).await);

    let through_leaf = builder(leaf.url()).domain("hub");
    let is_linked = async || through_leaf.clone().open().await.is_ok();
    until("the leaf has joined its hub", is_linked).await;
    let store = through_leaf.open().await.unwrap();
    exercise(&store).await;
    store.cluster().put("where", "hub").await.unwrap();
    assert_eq!(text(&at_hub.cluster(), "where").await.unwrap(), "hub");
    assert_eq!(text(&at_leaf.cluster(), "where").await, None);

    let elsewhere = builder(leaf.url()).domain("moon").open().await;
    assert_fails(elsewhere, ErrorKind::Unsupported, "domain \"moon\"");
}

#[tokio::test]
async fn the_callers_own_client_serves_and_outlives_the_store() {
    let server = Nats::start().unwrap();
    let client = client(&server).await;
    let builder = Builder::from_client(client.clone()).options(patient());
    exercise(&builder.clone().open().await.unwrap()).await;
    client.flush().await.unwrap();
    let both = builder.credentials_file("unused.creds").open().await;
    assert_fails(both, ErrorKind::InvalidInput, "no credentials file");
}

#[tokio::test]
async fn a_dead_server_in_the_list_is_passed_over_and_one_alone_is_unavailable() {
    let (server, dead) = (Nats::start().unwrap(), Port::reserve().unwrap());
    exercise(&open(format!("{},{}", dead.address(), server.address())).await).await;
    let opened = builder(dead.address().to_string()).open().await;
    assert_fails(opened, ErrorKind::Unavailable, "cannot connect");
}

#[tokio::test]
async fn a_bad_url_is_refused_before_any_connection() {
    let server = Nats::start().unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let at = proxy.address();
    for (url, cause) in [
        (format!("redis://{at}"), "not a NATS URL"),
        (format!("nats://{at}/bucket"), "no path"),
        (format!("nats://{at}?replica=3"), "replica"),
        (format!("nats://{at}?replicas=0"), "from 1 to 5"),
        (format!("nats://{at}?replicas=many"), "from 1 to 5"),
        (format!("nats://{at}?read_only=maybe"), "true or false"),
        (format!("nats://{at}?sync_interval=2M"), "or a duration"),
        (format!("nats://{at}?max_bytes=1G"), "a number"),
        (format!("nats://{at}?inbox_prefix=a.>"), "without wildcards"),
        (format!("nats://{at}?tls_first=yes"), "true or false"),
        (format!("ws://{at}?tls_first=true"), "wss://"),
        (format!("nats://{at}?domain=a.b"), "one word"),
        (format!("nats://{at}?domain=a%0D%0APING"), "one word"),
    ] {
        assert_fails(builder(url).open().await, ErrorKind::InvalidInput, cause);
    }
    assert_eq!(proxy.total_connections(), 0);
}

#[tokio::test]
async fn dropping_the_last_handle_closes_its_connection() {
    let server = Nats::builder().proxied().start().unwrap();
    let store = open(server.url()).await;
    exercise(&store).await;
    let proxy = server.proxy().unwrap();
    assert_eq!(proxy.open_connections(), 1);
    drop(store);
    until("it is closed", async || proxy.open_connections() == 0).await;
}

#[tokio::test]
async fn tls_first_suits_a_server_with_handshake_first_and_a_mismatch_is_named() {
    let server = Nats::builder().tls().current().start().unwrap();
    let tls_first = server.url() + "&tls_first=true";
    let opened = builder(&tls_first).open().await;
    assert_fails(opened, ErrorKind::InvalidInput, "no handshake_first");

    restart_with(&server, "tls {", "tls { handshake_first: true,");
    exercise(&open(tls_first).await).await;
    let hurried = Builder::new(server.url()).options(Options::new().timeout(SHORT));
    assert_fails(
        hurried.open().await,
        ErrorKind::InvalidInput,
        "tls_first=true",
    );
}

#[tokio::test]
async fn websockets_work_with_and_without_tls() {
    let (server, port) = (Nats::builder().tls().token("t").start(), Port::reserve());
    let (server, port) = (server.unwrap(), port.unwrap());
    let (at, ca) = (port.address(), server.ca_file().unwrap().display());
    let plain = format!("websocket {{ listen: \"{at}\", no_tls: true }}\njetstream {{");
    restart_with(&server, "jetstream {", &plain);
    exercise(&open(format!("ws://t@{at}/behind/a/proxy")).await).await;

    let secure = "tls { cert_file: server.pem, key_file: server.key, timeout: 30 }";
    restart_with(&server, "no_tls: true", secure);
    exercise(&open(format!("wss://t@{at}?ca={ca}")).await).await;
    let untrusted = builder(format!("wss://t@{at}")).open().await;
    assert_fails(untrusted, ErrorKind::PermissionDenied, "certificate");
}

#[tokio::test]
async fn a_login_that_is_refused_on_reconnecting_is_named() {
    let server = Nats::builder().user("worker", "right").start().unwrap();
    let store = open(server.url()).await;
    restart_with(&server, "right", "changed");
    let is_named = async || store.ping().await.unwrap_err().kind() == ErrorKind::PermissionDenied;
    until("the refusal is named", is_named).await;
    let read = store.cluster().get("k").await;
    assert_fails(read, ErrorKind::PermissionDenied, "credentials");

    restart_with(&server, "changed", "right");
    until("it is back", async || store.ping().await.is_ok()).await;
    exercise(&store).await;
}

#[tokio::test]
async fn an_outage_fails_a_ping_before_its_timeout_and_shows_in_the_connection() {
    let server = Nats::start().unwrap();
    let store = open_with(server.url(), Options::new().timeout(HOUR)).await;
    let mut connection = store.connection();
    store.ping().await.unwrap();
    server.kill().unwrap();
    let ping = tokio::time::timeout(PATIENCE, store.ping()).await.unwrap();
    assert_fails(ping, ErrorKind::Unavailable, "connect");
    assert_eq!(connection.changed().await, ConnectionState::Disconnected);
    server.restart().unwrap();
    assert_eq!(connection.changed().await, ConnectionState::Connected);
}

#[tokio::test]
async fn buckets_are_named_in_the_url_and_listed_without_creating_one() {
    let (server, _) = start_foreign(|_| {}).await;
    let store = open(server.url() + "?bucket=billing").await;
    let job = store.scope("execution:1".parse().unwrap());
    job.put("k", "1").await.unwrap();
    let listed = builder(server.url() + "?bucket=other").buckets().await;
    let names = Vec::from_iter(listed.unwrap().iter().map(ToString::to_string));
    assert_eq!(names, ["billing", "kv"]);
}
