use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the range from which the kernel picks outgoing ports, even with the bus offset added, so
/// that no client takes the port of a server that is down.
const CANDIDATES: Range<u16> = 10_000..22_000;
const REDIS_BUS_OFFSET: u16 = 10_000;

/// A loopback TCP port that no other user of this crate, in any process, gets until it is dropped.
///
/// Nothing listens on a fresh one, so it also serves as an address that refuses connections.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: it leaves TCP free and dies with the process.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Result<Self> {
        search(Self::claim)
    }

    /// Reserves a port, and the one that a Redis Cluster node derives from it for its bus.
    pub(crate) fn reserve_with_bus() -> Result<(Self, Self)> {
        search(|number| {
            Ok((
                Self::claim(number)?,
                Self::claim(number + REDIS_BUS_OFFSET)?,
            ))
        })
    }

    /// `127.0.0.1` with this port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// A socket bound to this port, not yet listening.
    pub(crate) fn bind(&self) -> io::Result<TcpSocket> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.address)?;
        Ok(socket)
    }

    fn claim(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let port = Self {
            address,
            _claim: UdpSocket::bind(address)?,
        };
        port.bind()?;
        Ok(port)
    }
}

fn search<T>(claim: impl Fn(u16) -> io::Result<T>) -> Result<T> {
    let mut random = fastrand::Rng::new();
    (0..1000)
        .find_map(|_| claim(random.u16(CANDIDATES)).ok())
        .context("found no free loopback port")
}
