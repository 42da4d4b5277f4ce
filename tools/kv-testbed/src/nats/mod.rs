mod builder;
mod cluster;
mod operator;
mod protocol;
mod server;

pub use builder::NatsBuilder;
pub use cluster::NatsCluster;
pub use server::Nats;
