//! From an address to a connection that has logged in.

use super::Terms;
use super::refusal::connection_error;
use futures::FutureExt;
use kv_core::backend::Tls;
use kv_core::{Error, ErrorKind, Result};
use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisFuture, RedisResult,
};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) struct Transport {
    pub(super) driver: MultiplexedConnection,
    /// Moves the bytes, unless the driver does. It is aborted on drop.
    _task: JoinSet<()>,
}

impl Transport {
    pub(super) async fn open(
        info: &ConnectionInfo,
        terms: &Terms,
        config: AsyncConnectionConfig,
    ) -> Result<Self> {
        let server = info.addr().to_string();
        let ConnectionAddr::TcpTls { host, port, .. } = info.addr() else {
            let opened = Self::by_driver(info.clone(), config).await;
            return opened.map_err(|cause| connection_error(cause, &server));
        };
        let mut refusal = None;
        for name in names_to_verify(host, &terms.seed_names) {
            let address = Address(host.clone(), *port);
            let opened = match &terms.tls {
                Some(tls) => Self::secure(info, address, name, tls, config.clone()).await,
                None => {
                    let config = config.clone().set_dns_resolver(address);
                    let info = info.clone().set_addr(relocated(info.addr(), name, *port));
                    let opened = Self::by_driver(info, config).await;
                    opened.map_err(|cause| connection_error(cause, &server))
                }
            };
            match opened {
                Err(error) if error.to_string().contains("not valid for name") => {
                    refusal.get_or_insert(error);
                }
                opened => return opened,
            }
        }
        Err(refusal.unwrap_or_else(super::unexpected))
    }

    async fn by_driver(info: ConnectionInfo, config: AsyncConnectionConfig) -> RedisResult<Self> {
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let keepalive = tcp.keepalive().cloned().unwrap_or_else(keepalive);
        let client = Client::open(info.set_tcp_settings(tcp.set_keepalive(keepalive)))?;
        let driver = client.get_multiplexed_async_connection_with_config(&config);
        Ok(Self {
            driver: driver.await?,
            _task: JoinSet::new(),
        })
    }

    /// The driver's own TLS takes neither a provider nor a verifier.
    async fn secure(
        info: &ConnectionInfo,
        Address(host, port): Address,
        name: &str,
        tls: &Tls,
        config: AsyncConnectionConfig,
    ) -> Result<Self> {
        let server = info.addr().to_string();
        let handshake = async {
            let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            let socket = TcpStream::connect((host, port)).await?;
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&keepalive())?;
            TlsConnector::from(tls.config()).connect(name, socket).await
        };
        let stream = handshake
            .await
            .map_err(|cause| match Tls::explain(&cause) {
                Some(verdict) => {
                    let message = format!("cannot connect to Redis at {server}: {verdict}");
                    Error::new(ErrorKind::PermissionDenied, message).with_source(cause)
                }
                None => connection_error(cause.into(), &server),
            })?;
        let opening = MultiplexedConnection::new_with_config(info.redis_settings(), stream, config);
        let (driver, pump) = (opening.await).map_err(|cause| connection_error(cause, &server))?;
        let mut task = JoinSet::new();
        task.spawn(pump);
        Ok(Self {
            driver,
            _task: task,
        })
    }
}

fn keepalive() -> TcpKeepalive {
    TcpKeepalive::new().with_time(KEEPALIVE)
}

/// Sentinels and Cluster nodes announce addresses, which a certificate seldom has. So a server may
/// prove any of the names that the user gave instead. The likeliest comes first.
fn names_to_verify<'a>(host: &'a str, seeds: &'a [String]) -> Vec<&'a str> {
    let mut names = vec![host];
    names.extend(seeds.iter().map(String::as_str).filter(|it| *it != host));
    names.sort_by_key(|name| name.parse::<IpAddr>().is_ok());
    names
}

/// The same kind of address, with the same TLS settings. An empty host keeps the old one.
pub(super) fn relocated(address: &ConnectionAddr, host: &str, port: u16) -> ConnectionAddr {
    let mut address = address.clone();
    if let ConnectionAddr::Tcp(own_host, own_port)
    | ConnectionAddr::TcpTls {
        host: own_host,
        port: own_port,
        ..
    } = &mut address
    {
        if !host.is_empty() {
            host.clone_into(own_host);
        }
        *own_port = port;
    }
    address
}

/// Where to connect, whichever name is verified.
struct Address(String, u16);

impl AsyncDNSResolver for Address {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _name: &'b str,
        _port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let found = lookup_host((self.0.as_str(), self.1));
        found.map(|found| Ok(Box::new(found?) as _)).boxed()
    }
}
