use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Nats, NatsBuilder};
use crate::{Binary, Port, Proxy, url, wait_for};

const NODES: usize = 3;

/// Three NATS servers that form one JetStream cluster.
#[derive(Debug)]
pub struct NatsCluster {
    nodes: Vec<Nats>,
    routes: Vec<Route>,
    _ports: Vec<Port>,
}

/// The way by which one server dials another.
#[derive(Debug)]
struct Route {
    ends: [usize; 2],
    proxy: Proxy,
}

impl NatsCluster {
    /// Starts a cluster with the default settings; see [`NatsBuilder::start_cluster`].
    pub fn start() -> Result<Self> {
        Nats::builder().start_cluster()
    }

    pub(super) fn launch(settings: NatsBuilder) -> Result<Self> {
        let binary = match settings.current {
            true => Binary::current_nats()?,
            false => Binary::nats_for_clusters()?,
        };
        let ports: Vec<_> = (0..NODES).map(|_| Port::reserve()).collect::<Result<_>>()?;
        let mut routes = Vec::new();
        let mut nowhere = None;
        if settings.proxied {
            nowhere = Some(Port::reserve()?);
            let pairs = (0..NODES).flat_map(|from| (0..NODES).map(move |to| [from, to]));
            for ends in pairs.filter(|[from, to]| from != to) {
                let proxy = Proxy::start(ports[ends[1]].address())?;
                routes.push(Route { ends, proxy });
            }
        }
        let nodes = (0..NODES).map(|from| {
            let peers = (0..NODES).map(|to| {
                let route = routes.iter().find(|route| route.ends == [from, to]);
                let address = route.map_or(ports[to].address(), |it| it.proxy.address());
                format!("\"nats://{address}\"")
            });
            let mut fields = format!(
                "name: testbed, listen: \"{}\", routes: [{}]",
                ports[from].address(),
                url::join(peers, ",")
            );
            // Servers and clients dial the addresses that they hear of, which bypasses the proxies.
            if let Some(nowhere) = &nowhere {
                fields += &format!(", no_advertise: true, advertise: \"{}\"", nowhere.address());
            }
            settings
                .clone()
                .config(format!("server_name: {}", node_name(from)))
                .config(format!("cluster {{ {fields} }}"))
                .launch(binary.clone())
        });
        let cluster = Self {
            nodes: nodes.collect::<Result<_>>()?,
            routes,
            _ports: ports.into_iter().chain(nowhere).collect(),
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

    /// The proxies between `node` and the other servers, in a cluster that was built
    /// [`proxied`](NatsBuilder::proxied). Blackhole them all to cut it off from its peers, but not
    /// from its clients.
    pub fn routes_of(&self, node: &Nats) -> Vec<&Proxy> {
        let is_node = |&end: &usize| self.nodes[end].address() == node.address();
        let routes = self.routes.iter().filter(|it| it.ends.iter().any(is_node));
        routes.map(|route| &route.proxy).collect()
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

    /// The servers whose copy of `stream` is behind. If it has no leader to tell, that is all.
    pub fn laggards(&self, stream: &str) -> Vec<&Nats> {
        let info = self.stream_info(stream).unwrap_or_default();
        let (leader, replicas) = (&info["cluster"]["leader"], &info["cluster"]["replicas"]);
        let is_current = |name: String| {
            let mut replicas = replicas.as_array().into_iter().flatten();
            *leader == name || replicas.any(|it| it["name"] == name && it["current"] == true)
        };
        let behind = (0..NODES).filter(|it| !leader.is_string() || !is_current(node_name(*it)));
        behind.map(|index| &self.nodes[index]).collect()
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
