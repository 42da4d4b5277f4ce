//! What a program can learn of its store: outages, metrics, and where a value is wrong.

use futures::FutureExt;
use kv_core::backend::ConnectionMonitor;
use kv_core::{ErrorKind, Value};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

#[derive(Debug, serde::Deserialize)]
#[expect(dead_code, reason = "only failures are looked at")]
struct Config {
    retries: Vec<u8>,
    #[serde(default)]
    sessions: BTreeMap<String, Session>,
}

#[derive(Debug, serde::Deserialize)]
#[expect(dead_code, reason = "only failures are looked at")]
struct Session {
    sha256: u8,
}

#[test]
fn a_decode_error_names_the_field_and_no_secret() {
    for (json, fault) in [
        ("{}", "the field `retries` is missing"),
        (
            r#"{"retries": [1, "s3cret"]}"#,
            "the field `retries[1]` is wrong",
        ),
        (
            r#"{"sessions": {"s3cret": {}}}"#,
            "the field `sessions.?.sha256` is missing",
        ),
        (
            r#"{"sessions": {"eu": {"sha256": "s3cret"}}}"#,
            "the field `sessions.eu.sha256` is wrong",
        ),
        (r#""s3cret""#, "Config at line 1 column 8"),
    ] {
        let error = Value::from(json).json::<Config>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode);
        let message = error.to_string();
        assert!(
            message.ends_with(fault) && !message.contains("s3cret"),
            "{message}"
        );
    }
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<u8>>>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn an_outage_of_any_number_of_servers_is_logged_once_each_way() {
    let (lines, first) = (Lines::default(), ConnectionMonitor::default());
    let (writer, second) = (lines.clone(), first.sibling());
    let logger = tracing_subscriber::fmt()
        .without_time()
        .with_writer(move || writer.clone());
    tracing::subscriber::with_default(logger.finish(), || {
        first.connected();
        first.disconnected("refused");
        first.disconnected("refused again");
        second.disconnected("silent");
        first.connected();
        tracing::info!(target: "test", "one is back");
        second.connected();
        second.connected();
    });
    let logged = String::from_utf8(lines.0.lock().unwrap().clone()).unwrap();
    let expected = [
        "WARN kv_core: the store is disconnected cause=refused",
        "INFO test: one is back",
        "INFO kv_core: the store is connected again",
    ];
    assert_eq!(Vec::from_iter(logged.lines().map(str::trim)), expected);
}

#[tokio::test]
async fn requests_outages_and_watches_are_measured() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let scoped = kv_memory::open().cluster();
    let mut watch = scoped.watch("").await.unwrap();
    let before = watch.cursor().clone();
    scoped.put("key", "text").await.unwrap();
    scoped.increment("key").await.unwrap_err();
    scoped.get_many(["key"]).await.unwrap();
    watch.recv().await.unwrap();
    scoped.store().clone().destroy().await.unwrap();
    watch.recv().await.unwrap_err();
    scoped
        .store()
        .watch_from(kv_core::Filter::all(), &before)
        .await
        .unwrap_err();
    let monitor = ConnectionMonitor::default();
    monitor.disconnected("refused");
    monitor.connected();
    assert!(
        scoped
            .store()
            .connection()
            .changed()
            .now_or_never()
            .is_none()
    );

    let text = recorder.handle().render();
    for line in [
        r#"kv_request_duration_seconds_count{operation="put",outcome="ok"} 1"#,
        r#"kv_request_duration_seconds_count{operation="increment",outcome="not_an_integer"} 1"#,
        r#"kv_request_duration_seconds_count{operation="transaction",outcome="ok"} 1"#,
        r#"kv_request_duration_seconds_count{operation="watch",outcome="lagged"} 1"#,
        "kv_watch_lag_seconds_count 1",
        "kv_watches_lagged_total 1",
        "kv_disconnects_total 1",
        "kv_reconnects_total 1",
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in {text}");
    }
}
