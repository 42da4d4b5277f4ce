//! NATS 2.9.10 loses compare-and-swap writes to replicated streams. A stand-in plays its part, so
//! that this runs whichever server is installed.

use crate::setup::*;
use kv_core::{ErrorKind, Result, Store};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// Opens a bucket with three replicas on a server that has `info` to say about it and nothing else.
async fn open_replicated(version: &str, info: Value) -> Result<Store> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let greeting = json!({"version": version, "headers": true, "max_payload": 1 << 20});
    let serve = async {
        let (reader, mut writer) = listener.accept().await.unwrap().0.into_split();
        let (mut lines, info) = (BufReader::new(reader).lines(), info.to_string());
        let mut answer = format!("INFO {greeting}\r\n");
        loop {
            writer.write_all(answer.as_bytes()).await.unwrap();
            let line = lines.next_line().await.unwrap().unwrap();
            answer = match line.split(' ').collect::<Vec<_>>()[..] {
                ["PING"] => "PONG\r\n".into(),
                ["PUB" | "HPUB", subject, inbox, ..] => {
                    assert!(subject.contains(".INFO.") || subject.contains(".MSG.GET."));
                    format!("MSG {inbox} 0 {}\r\n{info}\r\n", info.len())
                }
                _ => String::new(),
            };
        }
    };
    tokio::select! {
        opened = builder(address.to_string()).replicas(3).open() => opened,
        never = serve => never,
    }
}

fn existing() -> Value {
    json!({
        "config": {"subjects": ["$KV.kv.>"], "retention": "limits", "num_replicas": 3},
        "created": "2024-01-01T00:00:00Z",
        "state": {"messages": 0, "bytes": 0, "first_seq": 0, "last_seq": 0},
    })
}

#[tokio::test]
async fn a_replicated_bucket_is_neither_created_nor_opened_before_2_9_21() {
    let missing = json!({"error": {"code": 404, "err_code": 10059}});
    for version in ["2.9.10", "2.9.20"] {
        for info in [missing.clone(), existing()] {
            let opened = open_replicated(version, info).await;
            let cause = format!("NATS {version} loses compare-and-swap writes");
            assert_fails(opened, ErrorKind::Unsupported, &cause);
        }
    }
    open_replicated("2.9.21", existing()).await.unwrap();
}
