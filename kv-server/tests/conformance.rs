//! The contract, on the `http://` backend. Its handles go in turn to two servers, each a process of
//! its own, over one SQLite file.

use kv_conformance::Fixture;
use kv_core::Options;
use kv_server::{Listener, Server, Tokens};
use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const STORE_VARIABLE: &str = "KV_SERVER_TEST_STORE";
const TOKEN: &str = "conformance-token-4711";

thread_local! {
    /// Rules that run at once have servers of their own, or one's flood would make another's
    /// expiry late.
    static SERVERS: RefCell<Option<[(Child, String); 2]>> = const { RefCell::new(None) };
}

fn main() -> ExitCode {
    if let Ok(url) = std::env::var(STORE_VARIABLE) {
        serve(url);
        return ExitCode::SUCCESS;
    }
    let (folder, files) = (
        tempfile::tempdir().expect("cannot create a folder"),
        AtomicUsize::new(0),
    );
    let open = move |options| {
        SERVERS.with_borrow_mut(|servers| {
            let servers = servers.get_or_insert_with(|| {
                let file = folder.path().join(files.fetch_add(1, Relaxed).to_string());
                [(); 2].map(|()| start(&format!("sqlite:{}", file.display())))
            });
            servers.reverse();
            kv_http::Builder::new(&servers[0].1).options(options).open()
        })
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
