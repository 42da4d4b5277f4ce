use futures::future::try_join_all;
use kv_core::{Error, ErrorKind, Event, Filter, Options, Result, ScopedStore, Store, Watch};
use kv_redis::Builder;
use kv_testbed::{Redis, Reply};
use std::fmt::Debug;
use std::time::Duration;
use tokio::time::{sleep, timeout};

pub(crate) const DATA: &str = "kv:{kv:0}:data";
pub(crate) const INDEX: &str = "kv:{kv:0}:index";
pub(crate) const EXPIRY: &str = "kv:{kv:0}:expiry";
pub(crate) const LOG: &str = "kv:{kv:0}:log";
pub(crate) const VALUES: &str = "kv:{kv:0}:values";

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// For requests that are meant to time out, yet long enough to open a store under load.
pub(crate) const SHORT: Duration = Duration::from_secs(2);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn patient() -> Options {
    Options::new().timeout(PATIENCE)
}

pub(crate) async fn open(url: impl AsRef<str>) -> Store {
    open_with(url, patient()).await
}

pub(crate) async fn open_with(url: impl AsRef<str>, options: Options) -> Store {
    Builder::new(url).options(options).open().await.unwrap()
}

/// A new server, and a store on it.
pub(crate) async fn start() -> (Redis, Store) {
    let server = Redis::start().unwrap();
    let store = open(server.url()).await;
    (server, store)
}

/// A new server that keeps nothing by itself, and a store on it with `durability=server`.
pub(crate) async fn start_stock() -> (Redis, Store) {
    let server = Redis::builder().stock().start().unwrap();
    let store = open(format!("{}?durability=server", server.url())).await;
    (server, store)
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    error
}

pub(crate) async fn text(scope: &ScopedStore, key: &str) -> Option<String> {
    let entry = scope.get(key).await.unwrap();
    entry.map(|entry| entry.value().to_str().unwrap().to_owned())
}

pub(crate) async fn keys(scope: &ScopedStore) -> Vec<String> {
    let listed = scope.keys("").to_vec().await.unwrap();
    listed.into_iter().map(|it| it.into_key()).collect()
}

/// Writes `count` keys at once.
pub(crate) async fn fill(scope: &ScopedStore, count: usize, value: &[u8]) {
    let puts = (0..count).map(|n| async move { scope.put(&format!("key{n:05}"), value).await });
    try_join_all(puts).await.unwrap();
}

pub(crate) async fn next(watch: &mut Watch) -> Result<Event> {
    timeout(PATIENCE, watch.recv()).await.expect("an event")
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

pub(crate) fn run(server: &Redis, command: &str) -> Reply {
    let words: Vec<_> = command.split(' ').collect();
    server.command(&words).unwrap()
}

pub(crate) fn number(server: &Redis, command: &str) -> i64 {
    run(server, command).integer().unwrap()
}

pub(crate) fn statistic(server: &Redis, name: &str) -> u64 {
    run(server, "INFO").field(name).unwrap().parse().unwrap()
}

/// How often the server has run a command, in scripts too.
pub(crate) fn calls(server: &Redis, command: &str) -> u64 {
    let stats = run(server, "INFO commandstats");
    let line = stats.field(&format!("cmdstat_{command}"));
    line.map_or(0, |it| {
        it.split(['=', ',']).nth(1).unwrap().parse().unwrap()
    })
}

/// The contents of the default bucket's keys. An error stands for a key of another type.
pub(crate) fn contents(server: &Redis) -> Vec<Option<Reply>> {
    let commands: [&[&str]; 5] = [
        &["HGETALL", DATA],
        &["ZRANGE", INDEX, "0", "-1"],
        &["ZRANGE", EXPIRY, "0", "-1", "WITHSCORES"],
        &["XRANGE", LOG, "-", "+"],
        &["XRANGE", VALUES, "-", "+"],
    ];
    // Any write may reorder a large hash.
    let read = |words| {
        let reply = server.command(words).ok()?;
        let mut pairs: Vec<_> = reply.items().chunks(2).map(<[_]>::to_vec).collect();
        pairs.sort_by_key(|pair| format!("{pair:?}"));
        Some(Reply::Array(pairs.concat()))
    };
    commands.map(read).into()
}

/// A store on a bucket with the entry `kept`, where nothing will change by itself.
pub(crate) async fn open_settled(server: &Redis) -> Store {
    let writer = open(server.url()).await;
    writer.cluster().put("kept", "1").await.unwrap();
    drop(writer);
    open(server.url()).await
}

pub(crate) async fn assert_works(store: &Store) {
    let mut watch = store.watch(Filter::all()).await.unwrap();
    store.cluster().put("a", "1").await.unwrap();
    assert_eq!(text(&store.cluster(), "a").await.unwrap(), "1");
    assert_eq!(keys(&store.cluster()).await, ["a"]);
    assert_eq!(next(&mut watch).await.unwrap().key(), "a");
}

/// The rules that the manual gives a user.
pub(crate) fn documented_acl() -> String {
    let manual = include_str!("../../../docs/redis.md");
    let rules = manual.split("ACL SETUSER worker on >PASSWORD ").nth(1);
    let rules = rules.unwrap().split("```").next().unwrap();
    rules.split_whitespace().collect::<Vec<_>>().join(" ")
}
