use crate::harness::{Kv, NATS, REDIS, Ran};
use serde_json::{Value, json};

fn txn(kv: &Kv, request: &Value) -> Ran {
    kv.feed("txn --json", request.to_string())
}

#[test]
fn a_transaction_is_applied_whole_and_then_rejected_whole() {
    for kv in [Kv::new(), Kv::on(REDIS.url())] {
        let revision = &kv.json(0, "put a old")["revision"];
        kv.ok("put c seen");
        let request = json!({
            "checks": [{"key": "a", "revision": revision}, {"key": "b", "absent": true}],
            "reads": ["c", "b"],
            "writes": [
                {"op": "put", "key": "b", "value_base64": "/w==", "ttl": "1m"},
                {"op": "delete", "key": "a"},
                {"op": "incr", "key": "n", "by": 2},
                {"op": "touch", "key": "c", "ttl": 3600},
                {"op": "touch", "key": "none", "no_ttl": true},
            ],
        });
        let before = [kv.json(0, "get c"), kv.json(1, "get b")];
        let saved_on_windows = format!("\u{feff}{request:#}\n").replace('\n', "\r\n");
        let applied = kv.feed("txn --json", saved_on_windows).exits(0).lines();
        let [b, c, n] = ["b", "c", "n"].map(|key| kv.json(0, &format!("get {key}")));
        let writes = json!([
            {"key": "b", "applied": true, "revision": b["revision"]},
            {"key": "a", "deleted": true},
            {"key": "n", "count": 2, "revision": n["revision"]},
            {"key": "c", "found": true},
            {"key": "none", "found": false},
        ]);
        assert_eq!(
            applied,
            [json!({"applied": true, "reads": before, "writes": writes})]
        );
        assert_eq!(b["value_base64"], "/w==");
        assert!(b["expires_at"].is_string() && c["expires_at"].is_string());

        let failed = json!([b, kv.json(1, "get a")]);
        let rejected = txn(&kv, &request).exits(1).lines();
        assert_eq!(rejected, [json!({"applied": false, "failed": failed})]);
        kv.feed("txn", request.to_string())
            .fails(1, &["\"a\" does not exist", "\"b\" exists"]);
        assert_eq!(kv.ok("get n"), "2");
    }
}

#[test]
fn one_key_works_on_nats() {
    let kv = Kv::on(NATS.url());
    let request =
        json!({"checks": [{"key": "n", "absent": true}], "writes": [{"op": "incr", "key": "n"}]});
    assert_eq!(
        kv.feed("txn", request.to_string()).exits(0).text(),
        "n\t1\n"
    );
    txn(&kv, &request).exits(1);
}

#[test]
fn a_wrong_transaction_is_named_and_creates_nothing() {
    let kv = Kv::new();
    let good = json!({"op": "put", "key": "k", "value": "v"});
    let write = |write: Value| json!({"writes": [good, write]});
    for (request, cause) in [
        (json!([]), "a JSON object"),
        (json!({"write": []}), "unknown field `write`"),
        (
            json!({"checks": [{"key": "k"}], "writes": [good]}),
            "check 1",
        ),
        (
            json!({"checks": [{"key": "k", "absent": true, "revision": 1}]}),
            "check 1",
        ),
        (
            json!({"reads": Vec::from_iter((0..101).map(|n| n.to_string()))}),
            "100 keys",
        ),
        (write(good.clone()), "twice"),
        (write(json!({"op": "set", "key": "j"})), "`put`"),
        (
            write(json!({"op": "put", "key": "j"})),
            "write 2: it has no \"value\"",
        ),
        (write(json!({"op": "put", "key": "", "value": ""})), "empty"),
        (
            write(json!({"op": "incr", "key": "j", "value": "1"})),
            "only a put",
        ),
        (
            write(json!({"op": "incr", "key": "j", "ttl": "soon"})),
            "not a duration",
        ),
        (
            write(json!({"op": "incr", "key": "j", "ttl": 1, "no_ttl": true})),
            "one of",
        ),
        (
            write(json!({"op": "delete", "key": "j", "ttl": 1})),
            "no TTL",
        ),
        (
            write(json!({"op": "delete", "key": "j", "by": 1})),
            "only an incr",
        ),
        (write(json!({"op": "touch", "key": "j"})), "a touch needs"),
    ] {
        assert_eq!(txn(&kv, &request).fails(2, &[cause]).stdout, b"");
    }
    kv.shell("kv txn < /dev/zero").fails(2, &["limit"]);
    assert!(!kv.path(".local").exists());
}
