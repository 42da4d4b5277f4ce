//! Accepts connections, and bounds them. A server that is mounted elsewhere uses none of this.

mod connection;
mod stall;

use crate::Server;
use crate::limits::STOP_GRACE;
use kv_core::backend::{Backoff, Tls};
use kv_core::{Error, Result};
use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

/// After a restart, every stream comes back at once.
const BACKLOG: u32 = 4096;

/// A bound port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    /// Plain HTTP, on a loopback address only.
    pub async fn plain(address: SocketAddr) -> Result<Self> {
        if !address.ip().to_canonical().is_loopback() {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, so tokens would cross the network in the clear"
            )));
        }
        Self::plain_anywhere(address).await
    }

    /// Plain HTTP on any address, for a network that is trusted with the tokens.
    pub async fn plain_anywhere(address: SocketAddr) -> Result<Self> {
        Self::bind(address, None)
    }

    /// HTTPS, with a chain of certificates and its key in PEM files.
    pub async fn tls(address: SocketAddr, certificate: &Path, key: &Path) -> Result<Self> {
        let config = Tls::server_config(certificate, key).await?;
        Self::bind(address, Some(Arc::new(config).into()))
    }

    fn bind(address: SocketAddr, tls: Option<TlsAcceptor>) -> Result<Self> {
        let listen = || -> io::Result<Self> {
            let socket = match address {
                SocketAddr::V4(_) => TcpSocket::new_v4()?,
                SocketAddr::V6(_) => TcpSocket::new_v6()?,
            };
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            let address = socket.local_addr()?;
            Ok(Self {
                socket,
                address,
                tls,
            })
        };
        listen().map_err(|cause| Error::invalid(format!("cannot listen on {address}: {cause}")))
    }

    /// The address, with the port that was picked for a 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL that clients open.
    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.url()).finish()
    }
}

impl Server {
    /// Serves until [`Self::stop`] has been called and the last replies are out.
    pub async fn serve(&self, listener: Listener) {
        let (open, mut backoff) = (TaskTracker::new(), Backoff::for_outage());
        let accepting = async {
            loop {
                match listener.socket.accept().await {
                    Ok((stream, _)) => {
                        backoff.reset();
                        connection::spawn(self, stream, listener.tls.clone(), open.token());
                    }
                    Err(cause) => {
                        tracing::warn!(target: "kv_server", %cause, "cannot accept a connection");
                        backoff.pause().await;
                    }
                }
            }
        };
        self.shared.stop.run_until_cancelled::<_>(accepting).await;
        drop(listener);
        self.stop().await;
        open.close();
        let _ = timeout(STOP_GRACE, open.wait()).await;
    }
}
