//! Getting a request to the server that holds a shard, whatever the deployment.
//!
//! The driver supplies connections. Routing and retries are here, because its Cluster client
//! resends without saying so, and its Sentinel client does not follow a failover.

mod attempt;
mod cluster;
mod confirmation;
mod connection;
mod deployment;
mod effort;
mod link;
mod membership;
mod node;
mod place;
mod profile;
mod refusal;
mod replicas;
mod request;
mod sentinel;
mod transport;

pub(crate) use connection::Line;
pub(crate) use deployment::{Deployment, Terms, Topology};
pub(crate) use effort::Effort;
pub(crate) use link::Link;
pub(crate) use node::Node;
pub(crate) use request::{Replies, Request, Script, bytes, field, items, unexpected};
