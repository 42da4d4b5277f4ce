//! One etcd node with its defaults, for the benchmarks to compare with.

use std::net::TcpStream;

use anyhow::Result;

use crate::{Binary, Port, Process};

/// A running etcd, whose data is on a real disk.
#[derive(Debug)]
pub struct Etcd {
    _process: Process,
    client: Port,
    _peer: Port,
}

impl Etcd {
    /// Starts it, and waits until it listens. It holds requests back until it has elected itself.
    pub fn start() -> Result<Self> {
        let (client, peer) = (Port::reserve()?, Port::reserve()?);
        let [client_url, peer_url] = [&client, &peer].map(|it| format!("http://{}", it.address()));
        let arguments = [
            "--data-dir=data".to_owned(),
            format!("--listen-client-urls={client_url}"),
            format!("--advertise-client-urls={client_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ];
        let process = Process::prepare(Binary::etcd()?, false)?;
        let listens = || Ok(TcpStream::connect(client.address()).map(drop)?);
        process.launch(&arguments.each_ref().map(String::as_str), listens)?;
        Ok(Self {
            _process: process,
            client,
            _peer: peer,
        })
    }

    /// Where clients connect.
    pub fn url(&self) -> String {
        format!("http://{}", self.client.address())
    }
}
