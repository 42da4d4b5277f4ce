//! `kv serve` as a process: its tokens, signals and log, and `kv` as its client.

use crate::harness::{Kv, Ran, Running, until};
use kv_testbed::{Certificate, Port};
use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;

pub(crate) const TOKEN: &str = "a-token-for-the-tests";

pub(crate) struct Served {
    pub(crate) process: Running,
    pub(crate) url: String,
}

impl Served {
    pub(crate) fn start(kv: &Kv, options: &str) -> Self {
        let listen = (!options.contains("--listen")).then_some("--listen 127.0.0.1:0");
        let process = kv.spawn(format!("serve {} {options}", listen.unwrap_or_default()));
        process.stderr.await_text("listening on ");
        let log = process.stderr.text();
        let url = log.lines().find_map(|it| it.strip_prefix("listening on "));
        let url = url.unwrap().to_owned();
        Self { process, url }
    }

    /// Someone on another machine, who has `token`.
    pub(crate) fn client(&self, token: &str) -> Kv {
        Kv::new().with(
            "KV_STORE",
            self.url.replace("://", &format!("://:{token}@")),
        )
    }

    fn stop(self) -> Ran {
        self.process.signal(Signal::TERM);
        self.process.finish().exits(0)
    }
}

fn with_token() -> Kv {
    Kv::new().with("KV_SERVE_TOKEN", TOKEN)
}

/// Runs a server until it listens, or has failed to.
pub(crate) fn start_and_stop(kv: &Kv, words: String) -> Ran {
    let process = kv.with("KV_SERVE_TOKEN", TOKEN).spawn(words);
    until("a first line", || process.stderr.text().contains('\n'));
    if process.stderr.text().starts_with("listening") {
        process.signal(Signal::TERM);
    }
    process.finish()
}

pub(crate) fn creates_what_is_named(option: &str) -> bool {
    let kv = with_token();
    let value = if option == "--store" {
        "sqlite:new.db"
    } else {
        "new"
    };
    let exists = || kv.json(0, &format!("info {option} {value}"))["exists"] == true;
    let existed = exists();
    Served::start(&kv, &format!("{option} {value}")).stop();
    !existed && exists()
}

#[test]
fn a_first_start_makes_a_private_token_that_later_ones_keep() {
    let kv = Kv::new();
    let server = Served::start(&kv, "--log-requests");
    let path = kv.path(".local/share/kv/serve-token");
    let token = fs::read_to_string(&path).unwrap().trim().to_owned();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    server.client(&token).ok("put private-key private-value");
    server
        .client(&token)
        .run("incr private-key")
        .fails(2, &["integer"]);
    server
        .client(TOKEN)
        .run("get private-key")
        .fails(69, &["token"]);

    let log = server.stop().stderr;
    let (first, requests) = log.split_once('\n').unwrap();
    assert!(first.ends_with(path.to_str().unwrap()), "{log}");
    assert!(
        requests.contains(r#"route="POST /v1/{bucket}/batch" status=200 bucket="kv""#),
        "{log}"
    );
    assert!(requests.contains("status=401"), "{log}");
    for secret in [&token, TOKEN, "private-", "store.db"] {
        assert!(!log.contains(secret), "{secret} in {log}");
    }
    assert_eq!(kv.ok("get private-key"), "private-value");
    assert_eq!(
        Served::start(&kv, "").client(&token).ok("get private-key"),
        "private-value"
    );
}

#[test]
fn a_start_that_would_be_unsafe_or_useless_is_refused_with_the_way_out() {
    let kv = with_token();
    let taken = Served::start(&kv, "");
    let taken = format!("--listen {}", taken.url.trim_start_matches("http://"));
    kv.write(
        "bad.yaml",
        format!("- {{name: a, token: {TOKEN}x, buckets: ['*'], access: {TOKEN}}}"),
    );
    for (options, causes) in [
        ("--listen 0.0.0.0:0", ["loopback", "--allow-plain-http"]),
        ("--listen 7379", ["--listen", "HOST:PORT"]),
        (&taken, ["in use", "--listen"]),
        (
            "--listen 127.0.0.1:0 --tokens bad.yaml",
            ["bad.yaml", "line 1"],
        ),
        (
            "--tls-cert bad.yaml --tls-key bad.yaml",
            ["bad.yaml", "PEM"],
        ),
    ] {
        let ran = kv.run(format!("serve {options}")).fails(2, &causes);
        assert!(!ran.stderr.contains(TOKEN), "{ran:?}");
    }
    for short in ["", "fifteen-letters"] {
        let ran = kv
            .with("KV_SERVE_TOKEN", short)
            .run("serve --listen 127.0.0.1:0");
        ran.fails(2, &["KV_SERVE_TOKEN", "16"]);
    }
}

#[test]
fn hup_reads_the_tokens_again_and_a_bad_file_keeps_the_old_ones() {
    let kv = Kv::new();
    let list = |token| format!("- name: app\n  token: {token}\n  buckets: [kv]\n  access: write\n");
    kv.write("tokens.yaml", list(TOKEN));
    let server = Served::start(&kv, "--tokens tokens.yaml");
    let (old, new) = (
        server.client(TOKEN),
        server.client("another-token-for-the-tests"),
    );
    let watch = old.spawn("watch");
    watch.stderr.await_text("watching");

    kv.write("tokens.yaml", "");
    server.process.signal(Signal::HUP);
    server.process.stderr.await_text("the old tokens stay");
    old.ok("put seen 1");
    watch.stdout.await_text("seen");

    kv.write("tokens.yaml", list("another-token-for-the-tests"));
    server.process.signal(Signal::HUP);
    watch.finish().fails(69, &["no longer allows"]);
    old.run("get seen").fails(69, &["token"]);
    assert_eq!(new.ok("get seen"), "1");
    assert!(!server.stop().stderr.contains("tokens.yaml"));
}

#[test]
fn tls_serves_a_client_that_trusts_the_certificate_and_has_its_token_in_a_file() {
    let kv = with_token();
    Certificate::Loopback.write_in(&kv.path("")).unwrap();
    let server = Served::start(&kv, "--tls-cert server.pem --tls-key server.key");
    kv.write(
        "token.json",
        format!("\u{feff}{{\"token\": \"{TOKEN}\"}}\r\n"),
    );
    let store = format!("--store {} --credentials token.json", server.url);
    kv.run(format!("get k {store}")).fails(69, &["certificate"]);
    let trusting = store.replace(" --cred", "?ca=ca.pem --cred");
    assert_eq!(kv.ok(format!("incr k {trusting}")), "1\n");
    server.stop();
}

#[test]
fn lock_run_from_two_clients_stays_exclusive_through_a_kill_of_the_server() {
    let (kv, port) = (with_token(), Port::reserve().unwrap());
    let options = format!("--listen {}", port.address());
    let server = Served::start(&kv, &options);
    let client = server.client(TOKEN);
    let job = |script| {
        client.spawn([
            "lock", "run", "job", "--ttl", "10m", "--", "sh", "-c", script,
        ])
    };
    let mut first = job("echo in >> log; read line; echo out >> log");
    client.await_file("log");
    let second = job("echo next >> log");
    until("a waiter", || {
        client.json(0, "lock status job")["waiters"] == 1
    });

    server.process.signal(Signal::KILL);
    server.process.finish();
    let _server = Served::start(&kv, &options);
    client.run("lock check job").exits(75);
    first.send("\n");
    first.finish().exits(0);
    second.finish().exits(0);
    assert_eq!(client.await_file("log"), "in\nout\nnext");
}
