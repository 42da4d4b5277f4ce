use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Nats, NatsBuilder};
use crate::{Binary, Port, url, wait_for};

const NODES: usize = 3;

/// Three NATS servers that form one JetStream cluster.
#[derive(Debug)]
pub struct NatsCluster {
    nodes: Vec<Nats>,
    _route_ports: Vec<Port>,
}

impl NatsCluster {
    /// Starts a cluster with the default settings; see [`NatsBuilder::start_cluster`].
    pub fn start() -> Result<Self> {
        Nats::builder().start_cluster()
    }

    pub(super) fn launch(settings: NatsBuilder, advertise: bool) -> Result<Self> {
        let binary = Binary::nats_for_clusters()?;
        let ports: Vec<_> = (0..NODES).map(|_| Port::reserve()).collect::<Result<_>>()?;
        let routes = url::join(
            ports
                .iter()
                .map(|port| format!("\"nats://{}\"", port.address())),
            ",",
        );
        let nodes = ports.iter().enumerate().map(|(index, port)| {
            let cluster = format!(
                "cluster {{ name: testbed, listen: \"{}\", routes: [{routes}], no_advertise: {} }}",
                port.address(),
                !advertise
            );
            let name = format!("server_name: {}", node_name(index));
            settings
                .clone()
                .config(name)
                .config(cluster)
                .launch(binary.clone())
        });
        let cluster = Self {
            nodes: nodes.collect::<Result<_>>()?,
            _route_ports: ports,
        };
        cluster.wait_until_streams_can_be_placed()?;
        Ok(cluster)
    }

    /// The store URL, which lists all three servers. Add `?replicas=3` for a replicated bucket.
    pub fn url(&self) -> String {
        self.nodes[0].url_at(url::join(self.nodes.iter().map(Nats::public_address), ","))
    }

    /// The three servers.
    pub fn nodes(&self) -> &[Nats] {
        &self.nodes
    }

    /// Waits until a running server leads `stream`, such as `KV_kv`, and returns that server.
    pub fn stream_leader(&self, stream: &str) -> Result<&Nats> {
        wait_for("the stream to have a leader", || {
            let info = self.stream_info(stream)?;
            let leader = (0..NODES).find(|&index| info["cluster"]["leader"] == node_name(index));
            let leader = leader.map(|index| &self.nodes[index]);
            leader
                .filter(|node| node.id().is_some())
                .context("it has none")
        })
    }

    /// Waits until `stream` has a leader and every replica has caught up with it.
    pub fn wait_until_current(&self, stream: &str) -> Result<()> {
        wait_for("the stream's replicas to catch up", || {
            let cluster = &self.stream_info(stream)?["cluster"];
            let mut replicas = cluster["replicas"].as_array().into_iter().flatten();
            let current = replicas.all(|replica| replica["current"] == true);
            ensure!(
                current && cluster["leader"].is_string(),
                "its state is {cluster}"
            );
            Ok(())
        })
    }

    fn stream_info(&self, stream: &str) -> Result<Value> {
        let running: Vec<_> = self
            .nodes
            .iter()
            .filter(|node| node.id().is_some())
            .collect();
        // At random, so that a retry gets past a paused server.
        let node = fastrand::choice(running).context("no server is running")?;
        node.request(&format!("$JS.API.STREAM.INFO.{stream}"), "")
    }

    /// Having elected a leader is not enough: it must also have heard from each peer.
    fn wait_until_streams_can_be_placed(&self) -> Result<()> {
        let probe =
            json!({"name": "probe", "num_replicas": NODES, "storage": "memory"}).to_string();
        let node = &self.nodes[0];
        wait_for("the cluster to form", || {
            node.request("$JS.API.STREAM.CREATE.probe", &probe)
        })?;
        wait_for("the probe stream to go", || {
            let _ = node.request("$JS.API.STREAM.DELETE.probe", "");
            let names = node.request("$JS.API.STREAM.NAMES", "")?;
            ensure!(names["total"] == 0, "it is still listed");
            Ok(())
        })
    }
}

fn node_name(index: usize) -> String {
    format!("node{index}")
}
