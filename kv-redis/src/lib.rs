//! The Redis and Valkey backend for [`kv_core`]: one server, Sentinel or Cluster.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = kv_testbed::Redis::start()?;
//! # let url = server.url();
//! let store = kv_redis::open(&url).await?; // such as "redis://127.0.0.1:6379"
//! let shared = store.cluster();
//!
//! shared.put("greeting", "hello").await?;
//! assert_eq!(shared.increment("visits").await?, 1);
//! # Ok(()) }
//! ```
//!
//! It needs Redis 6.2 or later, or Valkey, with no module. By default the server must have
//! `appendonly yes` and `appendfsync always`; `?durability=server` takes a stock or managed one.
//! Concurrent calls on one store are batched, so share a store rather than opening many.
//!
//! # URLs
//!
//! | Deployment | Form |
//! |---|---|
//! | One server | `redis://[USER:PASSWORD@]HOST[:PORT][/DB]` |
//! | Unix socket | `redis+unix://[USER:PASSWORD@]/PATH[?db=DB]` |
//! | Sentinel | `redis+sentinel://[USER:PASSWORD@]HOST[:PORT],…/NAME[/DB]` |
//! | Cluster | `redis+cluster://[USER:PASSWORD@]HOST[:PORT],…` |
//!
//! `rediss` in place of `redis` turns TLS on. Without it, `ca`, `cert` and `key` are errors.
//!
//! | Parameter | Meaning |
//! |---|---|
//! | `bucket` | The bucket, unless the options choose one |
//! | `durability` | `full`, `server` or `none`: see [`Durability`] |
//! | `shards` | See [`Builder::shards`] |
//! | `wait_replicas` | See [`Builder::wait_replicas`] |
//! | `db` | The database, in place of `/DB` |
//! | `user`, `pass` | A Unix socket's credentials, in place of `USER:PASSWORD@` |
//! | `ca` | A PEM file of the authorities to trust, in place of the system's, or a self-signed certificate |
//! | `cert`, `key` | PEM files of a client certificate and its key |
//! | `sentinel_username`, `sentinel_password` | The sentinels' own credentials |

mod attach;
mod backend;
mod batcher;
mod bond;
mod builder;
mod credentials;
mod durability;
mod format;
mod info;
mod log;
mod net;
mod read;
mod scan;
mod scripts;
mod shard;
mod sweeper;
mod trim;
mod url;
mod write;

pub use builder::Builder;
pub use durability::Durability;
/// The driver, whose `Client` [`Builder::from_client`] takes.
pub use redis;

/// Opens the default bucket at `url`, and creates it if it is missing.
pub async fn open(url: impl AsRef<str>) -> kv_core::Result<kv_core::Store> {
    Builder::new(url).open().await
}
