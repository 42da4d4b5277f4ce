//! One connection, from its handshake to its last byte.

use super::stall::Impatient;
use crate::Server;
use crate::limits::{HEAD_BYTES, STOP_GRACE};
use crate::refusal::Refusal;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use kv_http::wire::Failed;
use std::pin::pin;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// A stop waits for `open`.
pub(super) fn spawn(
    server: &Server,
    mut stream: TcpStream,
    tls: Option<TlsAcceptor>,
    open: TaskTrackerToken,
) {
    let place = match server.shared.connections.take() {
        Ok(place) => place,
        Err(refusal) => return turn_away(stream, tls.is_none().then_some(refusal)),
    };
    let _ = stream.set_nodelay(true);
    let server = server.clone();
    tokio::spawn(async move {
        match tls {
            // Boxed, so that a plain connection does not pay for the size of TLS.
            Some(tls) => Box::pin(converse_in_tls(&server, &mut stream, tls)).await,
            None => converse(&server, &mut stream).await,
        }
        drop(open);
        linger(&mut stream).await;
        drop(place);
    });
}

/// It costs no task and no handshake, however many come.
fn turn_away(stream: TcpStream, refusal: Option<Refusal>) {
    use std::io::{Read, Write};
    let (Some(refusal), Ok(mut stream)) = (refusal, stream.into_std()) else {
        return;
    };
    let body = serde_json::to_string(&Failed::from(&refusal.error)).unwrap_or_default();
    let reply = format!(
        "HTTP/1.1 {}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         retry-after: 1\r\nconnection: close\r\n\r\n{body}",
        refusal.status,
        body.len()
    );
    // The socket does not block. Unread bytes would turn the close into a reset.
    let _ = stream.write(reply.as_bytes());
    let _ = stream.read(&mut [0; 4096]);
}

async fn converse_in_tls(server: &Server, stream: &mut TcpStream, tls: TlsAcceptor) {
    let handshake = timeout(server.shared.limits.client_timeout, tls.accept(stream));
    if let Some(Ok(Ok(stream))) = server.shared.stop.run_until_cancelled(handshake).await {
        converse(server, stream).await;
    }
}

async fn converse(server: &Server, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let (patience, stop) = (
        server.shared.limits.client_timeout,
        server.shared.stop.child_token(),
    );
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        // This also ends a connection that is idle between requests.
        .header_read_timeout(patience)
        .max_header_size(HEAD_BYTES)
        // What a stalled reader can have waiting, outside the budget.
        .max_buf_size(HEAD_BYTES)
        .serve_connection(
            TokioIo::new(Impatient::new(stream, patience)),
            TowerToHyperService::new(server.router()),
        );
    let mut connection = pin!(connection);
    // A client that hangs up or talks nonsense is no fault of the server's.
    if stop
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// To close on a client that is still sending would reset the connection, and so take from it the
/// reply that says why.
async fn linger(stream: &mut TcpStream) {
    let draining = async {
        stream.shutdown().await?;
        tokio::io::copy(stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(STOP_GRACE, draining).await;
}
