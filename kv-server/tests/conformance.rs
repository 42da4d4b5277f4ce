//! The contract, on the `http://` backend. Its handles go in turn to two servers, each a process of
//! its own, over one SQLite file.

use kv_conformance::Fixture;
use kv_core::Options;
use kv_server::{Listener, Server, Tokens};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const STORE_VARIABLE: &str = "KV_SERVER_TEST_STORE";
const TOKEN: &str = "conformance-token-4711";

fn main() -> ExitCode {
    if let Ok(url) = std::env::var(STORE_VARIABLE) {
        serve(url);
        return ExitCode::SUCCESS;
    }
    let folder = tempfile::tempdir().expect("cannot create a folder");
    let store = format!("sqlite:{}", folder.path().join("store.db").display());
    let servers = LazyLock::new(move || [start(&store), start(&store)]);
    let handles = AtomicUsize::new(0);
    let open = move |options| {
        let (_, url) = &servers[handles.fetch_add(1, Relaxed) % 2];
        kv_http::Builder::new(url).options(options).open()
    };
    kv_conformance::run([Fixture::new("http", open).secret(TOKEN)])
}

fn start(store: &str) -> (Child, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(STORE_VARIABLE, store);
    let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
    let address = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let address = address.expect("the server did not start").unwrap();
    (child, format!("http://:{TOKEN}@{address}"))
}

/// Until stdin closes, as it does however the tests end.
#[tokio::main]
async fn serve(url: String) {
    let builder = Server::builder(url, Tokens::admin(TOKEN).unwrap());
    let options = Options::new().timeout(Duration::from_secs(30));
    let server = builder.options(options).open().await.unwrap();
    let listener = Listener::plain(([127, 0, 0, 1], 0).into()).await.unwrap();
    println!("{}", listener.address());
    tokio::spawn(async move { server.serve(listener).await });
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
