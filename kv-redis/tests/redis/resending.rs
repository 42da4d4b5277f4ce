use crate::setup::*;
use kv_core::{Conditional, ErrorKind, Options, Store, Timestamp};
use kv_testbed::{Proxy, Redis};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

async fn through_proxy(options: Options) -> (Redis, Proxy, Store) {
    let server = Redis::start().unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let store = open_with(server.url_via(&proxy), options).await;
    store.cluster().put("taken", "first").await.unwrap();
    (server, proxy, store)
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_applied_once_and_gets_its_result() {
    let (_server, proxy, store) = through_proxy(patient()).await;
    let scope = store.cluster();
    let mut watch = scope.watch("visits").await.unwrap();
    for expected in 1..=3 {
        proxy.drop_reply_to("visits");
        let (count, revision) = scope.increment("visits").with_revision().await.unwrap();
        assert_eq!(
            (count, proxy.dropped_replies()),
            (expected, expected as u64)
        );
        assert_eq!(next(&mut watch).await.unwrap().revision(), revision);
    }

    proxy.drop_reply_to("fresh");
    let (fresh, taken, deleted) = tokio::join!(
        scope.put("fresh", "mine").if_absent(),
        scope.put("taken", "second").if_absent(),
        scope.delete("visits"),
    );
    assert_eq!(proxy.dropped_replies(), 4);
    assert!(fresh.unwrap().is_applied() && deleted.unwrap());
    assert!(matches!(taken, Ok(Conditional::Rejected(Some(it))) if it.value() == "first"));
}

#[tokio::test]
async fn a_batch_that_sweeps_its_writers_old_receipt_keeps_its_own() {
    let (server, proxy, store) = through_proxy(patient()).await;
    let scope = store.cluster();
    let long_ago = Timestamp::from_micros(1);
    scope.put("due", "").expires_at(long_ago).await.unwrap();
    let receipts = run(&server, &format!("ZRANGE {EXPIRY} 0 -1"));
    let mut receipts = receipts.items().iter().filter_map(|it| it.text());
    let receipt = receipts.find(|it| it.starts_with("!w:")).unwrap();
    let overdue = [1_f64; 3].map(f64::to_le_bytes).concat();
    let words = [b"HSET", DATA.as_bytes(), receipt.as_bytes(), &overdue];
    server.command(&words).unwrap();
    run(&server, &format!("ZADD {EXPIRY} 1 {receipt}"));

    proxy.drop_reply_to("visits");
    assert_eq!(scope.increment("visits").await.unwrap(), 1);
    assert_eq!(proxy.dropped_replies(), 1);
}

#[tokio::test]
async fn a_write_that_gets_no_answer_is_unknown_and_one_never_sent_is_unavailable() {
    let (_server, proxy, store) = through_proxy(Options::new().timeout(SHORT)).await;
    let scope = store.cluster();
    proxy.blackhole();
    let sent = scope.increment("sent").await;
    assert_fails(sent, ErrorKind::OutcomeUnknown, "may or may not");
    let unsent = scope.increment("unsent").await;
    assert_fails(unsent, ErrorKind::Unavailable, "not answer");

    proxy.heal();
    until("the handle recovers", async || {
        scope.put("a", "").await.is_ok()
    })
    .await;
    assert_eq!(text(&scope, "unsent").await, None);
}

/// Forwards to the server, and hands over a copy of each request that contains `bait`.
async fn record(server: &Redis, bait: &'static [u8]) -> (String, mpsc::UnboundedReceiver<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (copies, recorded) = mpsc::unbounded_channel();
    let address = server.address();
    tokio::spawn(async move {
        let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
        let (mut from_server, mut to_server) = TcpStream::connect(address).await?.into_split();
        tokio::spawn(async move { copy(&mut from_server, &mut to_client).await });
        let mut request = Vec::with_capacity(1 << 16);
        while from_client.read_buf(&mut request).await? > 0 {
            if request.windows(bait.len()).any(|it| it == bait) {
                let _ = copies.send(request.clone());
            }
            to_server.write_all(&request).await?;
            request.clear();
        }
        std::io::Result::Ok(())
    });
    (url, recorded)
}

async fn replay(server: &Redis, request: &[u8]) {
    let mut connection = TcpStream::connect(server.address()).await.unwrap();
    connection.write_all(request).await.unwrap();
    let kind_of_reply = connection.read_u8().await.unwrap();
    assert_eq!(kind_of_reply, b'$', "the script must have run");
}

#[tokio::test]
async fn a_copy_of_a_batch_does_nothing_however_late_it_arrives() {
    let server = Redis::start().unwrap();
    let (url, mut recorded) = record(&server, b"visits").await;
    let writer = open_with(url, Options::new().timeout(SHORT))
        .await
        .cluster();
    let reader = open(server.url()).await.cluster();
    writer.put("loads the script", "").await.unwrap();
    writer.increment("visits").await.unwrap();
    let request = recorded.recv().await.unwrap();

    replay(&server, &request).await;
    assert_eq!(text(&reader, "visits").await.unwrap(), "1");

    writer.put("a later batch", "").await.unwrap();
    replay(&server, &request).await;
    assert_eq!(text(&reader, "visits").await.unwrap(), "1");

    let only_the_placeholder = async || number(&server, &format!("ZCARD {EXPIRY}")) == 1;
    until("the receipt is swept", only_the_placeholder).await;
    replay(&server, &request).await;
    assert_eq!(text(&reader, "visits").await.unwrap(), "1");
}

#[tokio::test]
async fn short_lived_processes_clear_what_earlier_ones_left() {
    let server = Redis::start().unwrap();
    let visit = async |key: &str| {
        let store = open_with(server.url(), Options::new().timeout(SHORT)).await;
        store.cluster().put(key, "").ttl(SHORT).await.unwrap();
    };
    for n in 0..20 {
        visit(&n.to_string()).await;
    }
    let seconds = || -> u64 {
        run(&server, "TIME").items()[0]
            .text()
            .unwrap()
            .parse()
            .unwrap()
    };
    let all_overdue = seconds() + SHORT.as_secs() + 3;
    until("all is overdue", async || seconds() >= all_overdue).await;

    for _ in 0..3 {
        visit("last").await;
    }
    // The state, the lineage, one entry and three receipts.
    assert!(number(&server, &format!("HLEN {DATA}")) <= 6);
}
