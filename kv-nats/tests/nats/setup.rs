use futures::{StreamExt, TryStreamExt, stream};
use kv_core::{
    Error, ErrorKind, Event, EventKind, HistoryLimits, Maintenance, OldValue, Options, Reclaimed,
    Result, ScopedStore, Store, Watch,
};
use kv_nats::Builder;
use kv_nats::async_nats::{self, HeaderMap, jetstream};
use kv_testbed::Nats;
use serde_json::Value;
use std::fmt::Debug;
use std::time::Duration;
use tokio::time::{sleep, timeout};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// For requests that are meant to time out, yet long enough to open a store under load.
pub(crate) const SHORT: Duration = Duration::from_secs(3);
pub(crate) const MOMENT: Duration = Duration::from_millis(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn patient() -> Options {
    Options::new().timeout(PATIENCE)
}

/// Options for a history of this many events.
pub(crate) fn keeping(events: u64) -> Options {
    patient().history(HistoryLimits::new(events, 64 << 20))
}

pub(crate) fn builder(url: impl AsRef<str>) -> Builder {
    Builder::new(url).options(patient())
}

pub(crate) async fn open(url: impl AsRef<str>) -> Store {
    builder(url).open().await.unwrap()
}

pub(crate) async fn open_with(url: impl AsRef<str>, options: Options) -> Store {
    Builder::new(url).options(options).open().await.unwrap()
}

/// A new server, and a store on it.
pub(crate) async fn start() -> (Nats, Store) {
    let server = Nats::start().unwrap();
    let store = open(server.url()).await;
    (server, store)
}

pub(crate) async fn client(server: &Nats) -> async_nats::Client {
    let options = async_nats::ConnectOptions::new().connection_timeout(PATIENCE);
    let connecting = options.request_timeout(Some(PATIENCE));
    connecting.connect(server.url()).await.unwrap()
}

pub(crate) async fn jetstream(server: &Nats) -> jetstream::Context {
    let mut context = jetstream::new(client(server).await);
    context.set_timeout(PATIENCE);
    context
}

/// The driver's own handle on the default bucket.
pub(crate) async fn stock(server: &Nats) -> jetstream::kv::Store {
    jetstream(server).await.get_key_value("kv").await.unwrap()
}

/// A new server, on which the driver has created the default bucket.
pub(crate) async fn start_foreign(
    configure: impl FnOnce(&mut jetstream::kv::Config),
) -> (Nats, jetstream::kv::Store) {
    let server = Nats::start().unwrap();
    let mut config = jetstream::kv::Config {
        bucket: "kv".into(),
        ..Default::default()
    };
    configure(&mut config);
    let context = jetstream(&server).await;
    if !is_2_9(&server) {
        return (server, context.create_key_value(config).await.unwrap());
    }
    // The driver cannot read that server's account, as its own call would first.
    let stream = jetstream::stream::Config {
        name: "KV_kv".into(),
        description: Some(config.description),
        subjects: vec!["$KV.kv.>".into()],
        max_messages_per_subject: config.history.max(1),
        max_bytes: config.max_bytes,
        max_age: config.max_age,
        max_message_size: config.max_value_size,
        discard: jetstream::stream::DiscardPolicy::New,
        allow_direct: true,
        allow_rollup: true,
        deny_delete: true,
        ..Default::default()
    };
    context.create_stream(stream).await.unwrap();
    (server, context.get_key_value("kv").await.unwrap())
}

pub(crate) fn is_2_9(server: &Nats) -> bool {
    server.version() < kv_testbed::Version::new(2, 10, 0)
}

/// A new server from 2.10 on, even if an older one is installed.
pub(crate) fn start_recent(settings: kv_testbed::NatsBuilder) -> Nats {
    let binary = kv_testbed::Binary::nats_for_clusters();
    settings.launch(binary.unwrap()).unwrap()
}

/// Restarts a server with this text of its configuration replaced.
pub(crate) fn restart_with(server: &Nats, old: &str, new: &str) {
    let file = server.folder().join("nats.conf");
    let config = std::fs::read_to_string(&file).unwrap();
    assert!(config.contains(old), "{config}");
    std::fs::write(file, config.replacen(old, new, 1)).unwrap();
    server.restart().unwrap();
}

/// Stores any message in the default bucket's stream.
pub(crate) async fn publish(server: &Nats, subject: &str, headers: &[(&str, &str)], body: &str) {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.insert(*name, *value);
    }
    let (context, subject) = (jetstream(server).await, format!("$KV.kv.{subject}"));
    let sent = context.publish_with_headers(subject, map, body.to_owned().into());
    sent.await.unwrap().await.unwrap();
}

pub(crate) fn stream_info(server: &Nats) -> Value {
    let info = || server.request("$JS.API.STREAM.INFO.KV_kv", "");
    kv_testbed::wait_for("the stream's info", info).unwrap()
}

pub(crate) fn config(server: &Nats) -> Value {
    stream_info(server)["config"].take()
}

pub(crate) fn configure(server: &Nats, name: &str, value: impl Into<Value>) {
    let mut config = config(server);
    config[name] = value.into();
    let update = || server.request("$JS.API.STREAM.UPDATE.KV_kv", &config.to_string());
    kv_testbed::wait_for("the stream's update", update).unwrap();
}

/// A number from the stream's state, such as `messages`.
pub(crate) fn state(server: &Nats, name: &str) -> u64 {
    stream_info(server)["state"][name].as_u64().unwrap_or(0)
}

/// A sequence in the stream's state, counted from the stream's first.
pub(crate) fn nth(server: &Nats, name: &str) -> u64 {
    // Before 2.12 the setting does not stay.
    let first = config(server)["first_seq"].as_u64().filter(|it| *it > 0);
    let first = first.or((!is_2_9(server)).then(|| state(server, "first_seq")));
    state(server, name) + 1 - first.unwrap_or(1).max(1)
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    error
}

pub(crate) async fn warns(store: &Store, about: &str) -> bool {
    let warnings = store.info().await.unwrap().warnings;
    warnings.iter().any(|warning| warning.contains(about))
}

pub(crate) async fn maintain(store: &Store) -> Reclaimed {
    store.maintain(Maintenance::Routine).await.unwrap()
}

pub(crate) async fn text(scope: &ScopedStore, key: &str) -> Option<String> {
    let entry = scope.get(key).await.unwrap();
    entry.map(|entry| entry.value().to_str().unwrap().to_owned())
}

pub(crate) async fn keys(scope: &ScopedStore, prefix: &str) -> Vec<String> {
    let listed = scope.keys(prefix).to_vec().await.unwrap();
    listed.into_iter().map(|it| it.into_key()).collect()
}

/// Runs `step` for each number below `count`, many at once.
pub(crate) async fn each<T>(count: u64, step: impl AsyncFn(u64) -> Result<T>) -> Vec<T> {
    let steps = stream::iter(0..count).map(|number| step(number));
    steps.buffered(64).try_collect().await.unwrap()
}

/// Writes, reads and watches, which between them use every kind of request.
pub(crate) async fn exercise(store: &Store) {
    let scope = store.cluster();
    let mut watch = scope.watch("probe").await.unwrap();
    scope.put("probe", "1").await.unwrap();
    assert_eq!(scope.increment("probe").await.unwrap(), 2);
    assert_eq!(keys(&scope, "probe").await, ["probe"]);
    scope.touch("probe").ttl(MOMENT).await.unwrap();
    expect(&mut watch, EventKind::Added, "probe", OldValue::Absent).await;
    expect(&mut watch, EventKind::Updated, "probe", known("1")).await;
    expect(&mut watch, EventKind::Updated, "probe", known("2")).await;
    expect(&mut watch, EventKind::Expired, "probe", known("2")).await;
}

pub(crate) fn known(text: &str) -> OldValue {
    OldValue::Known(text.into())
}

pub(crate) async fn next(watch: &mut Watch) -> Result<Event> {
    timeout(PATIENCE, watch.recv()).await.expect("an event")
}

pub(crate) async fn expect(watch: &mut Watch, kind: EventKind, key: &str, old: OldValue) -> Event {
    let event = next(watch).await.unwrap();
    let seen = (event.kind(), event.key(), event.old_value());
    assert_eq!(seen, (kind, key, &old));
    event
}

/// The first event after `cursor`, or why there is none.
pub(crate) async fn resume(store: &Store, cursor: &kv_core::Cursor) -> Result<Event> {
    next(&mut store.watch_from(kv_core::Filter::all(), cursor).await?).await
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    let waited = timeout(PATIENCE, polling).await;
    waited.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

/// Waits until whatever was written for a [`MOMENT`] is overdue, without reading it.
pub(crate) async fn let_a_moment_pass(store: &Store) {
    let now = async || store.info().await.unwrap().now;
    let deadline = now().await.saturating_add(MOMENT);
    until("a moment has passed", async || now().await > deadline).await;
}

/// Kills the server with SIGKILL, starts it again, and waits until `store` has noticed.
pub(crate) async fn crash(server: &Nats, store: &Store) {
    server.restart().unwrap();
    until("the store is back", async || store.info().await.is_ok()).await;
}
