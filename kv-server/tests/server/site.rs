//! A server on a free port, and a plain HTTP client for it.

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, Response};
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use kv_core::{Options, Store};
use kv_server::{Limits, Listener, Server, Tokens};
use kv_testbed::Port;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::time::Duration;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

pub(crate) const ADMIN: &str = "admin-token-0123456789";
pub(crate) const WRITER: &str = "write-token-0123456789";
pub(crate) const READER: &str = "read-token-0123456789";
/// It has every right, to the bucket `other` alone.
pub(crate) const STRANGER: &str = "other-token-0123456789";
/// A loaded machine must not look like a fault.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn tokens() -> Tokens {
    let list = json!([
        {"name": "admin", "token": ADMIN, "buckets": ["*"], "access": "admin"},
        {"name": "writer", "token": WRITER, "buckets": ["*"], "access": "write"},
        {"name": "reader", "token": READER, "buckets": ["*"], "access": "read"},
        {"name": "stranger", "token": STRANGER, "buckets": ["other"], "access": "admin"},
    ]);
    Tokens::parse(&list.to_string()).unwrap()
}

pub(crate) fn patient() -> Options {
    Options::new().timeout(PATIENCE)
}

pub(crate) async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    let done = tokio::time::timeout(PATIENCE, future).await;
    done.expect("it did not happen")
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    soon(async {
        while !holds().await {
            ticks.tick().await;
        }
    })
    .await;
}

pub(crate) struct Site {
    pub(crate) server: Server,
    pub(crate) store_url: String,
    pub(crate) folder: TempDir,
    serving: Option<JoinHandle<()>>,
    port: Port,
}

impl Site {
    pub(crate) async fn start() -> Self {
        Self::with(|_| {}).await
    }

    /// On a SQLite file.
    pub(crate) async fn with(change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = Limits::default();
        change(&mut limits);
        Self::over("sqlite:FOLDER/store.db", patient(), limits).await
    }

    pub(crate) async fn over(url: &str, options: Options, limits: Limits) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), Port::reserve().unwrap());
        let store_url = url.replace("FOLDER", folder.path().to_str().unwrap());
        let builder = Server::builder(&store_url, tokens()).limits(limits);
        let server = builder.options(options).open().await.unwrap();
        Self {
            serving: Some(serve(&server, port.address()).await),
            server,
            store_url,
            folder,
            port,
        }
    }

    pub(crate) async fn stop(&mut self) {
        soon(self.server.stop()).await;
        soon(self.serving.take().unwrap()).await.unwrap();
    }

    /// Starts a server that was stopped again, on the same store and port.
    pub(crate) async fn restart(&mut self) {
        let builder = Server::builder(&self.store_url, tokens()).options(patient());
        self.server = builder.open().await.unwrap();
        self.serving = Some(serve(&self.server, self.address()).await);
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// A handle on the store that does not go through the server.
    pub(crate) async fn direct(&self) -> Store {
        let builder = kv_connect::Builder::new(&self.store_url);
        builder.options(patient()).open().await.unwrap()
    }

    /// A request such as `GET /v1/kv/keys`, with the token `ADMIN`.
    pub(crate) fn ask(&self, line: &str) -> Ask {
        let (method, target) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(target);
        Ask {
            address: self.address(),
            request: request.header("host", "localhost"),
            token: Some(ADMIN),
            body: Vec::new(),
        }
    }

    /// The JSON of a request that must succeed.
    pub(crate) async fn post(&self, target: &str, body: Value) -> Value {
        self.ask(&format!("POST {target}"))
            .json(body)
            .send()
            .await
            .ok()
    }

    pub(crate) async fn put(&self, key: &str, value: impl Into<Vec<u8>>) -> Value {
        let request = self.ask(&format!("PUT /v1/kv/keys/{key}")).body(value);
        request.send().await.ok()
    }

    /// A connection on which a request's line and headers have been sent.
    pub(crate) async fn begin(&self, line: &str, headers: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).await.unwrap();
        let head =
            format!("{line} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {ADMIN}\r\n{headers}\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        socket
    }
}

async fn serve(server: &Server, address: SocketAddr) -> JoinHandle<()> {
    let (server, listener) = (server.clone(), Listener::plain(address).await.unwrap());
    tokio::spawn(async move { server.serve(listener).await })
}

/// All that comes until the server closes the connection.
pub(crate) async fn rest_of(mut socket: TcpStream) -> String {
    let mut reply = Vec::new();
    let _ = soon(socket.read_to_end(&mut reply)).await;
    String::from_utf8_lossy(&reply).into()
}

pub(crate) struct Ask {
    address: SocketAddr,
    request: axum::http::request::Builder,
    token: Option<&'static str>,
    body: Vec<u8>,
}

impl Ask {
    pub(crate) fn token(mut self, token: impl Into<Option<&'static str>>) -> Self {
        self.token = token.into();
        self
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.request = self.request.header(name, value);
        self
    }

    pub(crate) fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    pub(crate) fn json(self, body: Value) -> Self {
        self.body(body.to_string())
    }

    /// The reply, as soon as its headers have come. To drop it, or this future, hangs up.
    pub(crate) async fn start(mut self) -> Response<Body> {
        if let Some(token) = self.token {
            self = self.header("authorization", &format!("Bearer {token}"));
        }
        let socket = TokioIo::new(TcpStream::connect(self.address).await.unwrap());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = self.request.body(Body::from(self.body)).unwrap();
        soon(sender.send_request(request))
            .await
            .unwrap()
            .map(Body::new)
    }

    pub(crate) async fn send(self) -> Got {
        Got::whole(self.start().await).await
    }

    pub(crate) async fn stream(self) -> Blocks {
        let response = self.start().await;
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let (parts, body) = response.into_parts();
        Blocks {
            headers: parts.headers,
            chunks: body.into_data_stream(),
            text: String::new(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Got {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: bytes::Bytes,
}

impl Got {
    pub(crate) async fn whole(response: Response<Body>) -> Self {
        let (parts, body) = response.into_parts();
        Self {
            status: parts.status.as_u16(),
            headers: parts.headers,
            body: soon(to_bytes(body, usize::MAX)).await.unwrap(),
        }
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Asserts an error in our shape, and gives its message.
    #[track_caller]
    pub(crate) fn fails(&self, status: u16, kind: &str) -> String {
        assert_eq!(self.status, status, "{self:?}");
        let json: Value = serde_json::from_slice(&self.body).unwrap();
        assert_eq!(json["error"]["kind"], kind, "{self:?}");
        json["error"]["message"].as_str().unwrap().to_owned()
    }
}

/// A stream of server-sent events.
pub(crate) struct Blocks {
    pub(crate) headers: HeaderMap,
    chunks: axum::body::BodyDataStream,
    text: String,
}

impl Blocks {
    pub(crate) async fn next(&mut self) -> Option<String> {
        loop {
            if let Some((block, rest)) = self.text.split_once("\n\n") {
                let block = block.to_owned();
                self.text = rest.to_owned();
                return Some(block);
            }
            let chunk = soon(self.chunks.next()).await?.unwrap();
            self.text += str::from_utf8(&chunk).unwrap();
        }
    }

    /// The next block that has data: the lines before that, and its JSON.
    pub(crate) async fn data(&mut self) -> Option<(String, Value)> {
        loop {
            if let Some((fields, data)) = self.next().await?.split_once("data: ") {
                return Some((
                    fields.trim().to_owned(),
                    serde_json::from_str(data).unwrap(),
                ));
            }
        }
    }

    pub(crate) async fn event(&mut self) -> Value {
        self.data().await.expect("the stream has ended").1
    }
}
