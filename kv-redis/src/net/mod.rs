//! Getting a request to the server that holds a shard, whatever the deployment.
//!
//! The driver supplies connections. Routing and retries are here, because its Cluster client
//! resends without saying so, and its Sentinel client does not follow a failover.

mod cluster;
mod deployment;
mod link;
mod node;
mod refusal;
mod request;
mod sentinel;

pub(crate) use deployment::{Deployment, Topology};
pub(crate) use link::{Effort, Link};
pub(crate) use node::{Line, Node};
pub(crate) use request::{Replies, Request, Script, bytes, field, items, unexpected};
