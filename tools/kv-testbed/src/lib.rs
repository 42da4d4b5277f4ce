//! Real Redis and NATS servers, and a faulty network, on loopback for tests.
//!
//! It serves this workspace's own tests and tools, so its API may change in any release.
//!
//! ```
//! use kv_testbed::{Proxy, Redis};
//!
//! let redis = Redis::start()?;
//! redis.command(&["SET", "greeting", "hello"])?;
//!
//! redis.kill()?;
//! redis.restart()?;
//! assert_eq!(redis.command(&["GET", "greeting"])?.text(), Some("hello"));
//!
//! // Clients that open this URL lose the reply to their next request.
//! let proxy = Proxy::start(redis.address())?;
//! let url = redis.url_via(&proxy);
//! proxy.drop_next_reply();
//! # anyhow::Ok(())
//! ```
//!
//! | Deployment | Type |
//! |---|---|
//! | One Redis server, or a replica | [`Redis`] |
//! | Redis with failover | [`RedisSentinel`] |
//! | Three Redis primaries, with a replica each or none | [`RedisCluster`] |
//! | One NATS server | [`Nats`] |
//! | Three NATS servers | [`NatsCluster`] |
//!
//! Each server has its own port and temporary folder. It is stopped and its folder removed when
//! it is dropped, or when this process ends in any way. [`Binary`] says where the programs come
//! from. A [`Machine`] steps a process's clock and cuts its power.
//!
//! Every call blocks and needs no runtime, and every type is `Send + Sync`, so a server can live
//! in a `static`. In an async test whose other tasks must keep running, call slow methods such as
//! `restart` from `spawn_blocking`.

mod apt;
mod binary;
mod certificates;
mod etcd;
mod machine;
mod nats;
mod page;
mod port;
mod process;
mod program;
mod proxy;
mod redis;
mod url;
mod wait;

pub use binary::{Binary, Version, faketime_library};
pub use certificates::Certificate;
pub use etcd::Etcd;
pub use machine::Machine;
pub use nats::{Nats, NatsBuilder, NatsCluster};
pub use page::Page;
pub use port::Port;
pub use process::Process;
pub use program::Program;
pub use proxy::Proxy;
pub use redis::{Redis, RedisBuilder, RedisCluster, RedisSentinel, Reply};
pub use wait::wait_for;
