//! The NATS JetStream backend for [`kv_core`]: one server or a replicated cluster, NATS 2.9 to 2.15.
//!
//! ```
//! use std::time::Duration;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = kv_testbed::Nats::start()?;
//! # let url = server.url();
//! let store = kv_nats::open(&url).await?; // such as nats://localhost:4222
//! let shared = store.cluster();
//! shared.put("config.mode", "fast").ttl(Duration::from_millis(90_500)).await?;
//!
//! // The bucket is an ordinary JetStream one, which any NATS client can use too.
//! let jetstream = async_nats::jetstream::new(async_nats::connect(&url).await?);
//! let stock = jetstream.get_key_value("kv").await?;
//! assert_eq!(stock.get("config.mode").await?.unwrap(), "fast");
//! # Ok(()) }
//! ```
//!
//! [`Builder`] takes credentials, replicas, a domain, or a client of your own. `docs/nats.md` gives
//! the stored layout and each deployment's guarantees.

mod backend;
mod builder;
mod clock;
mod commit;
mod compaction;
mod conversion;
mod creation;
mod credentials;
mod dialer;
mod entries;
mod events;
mod facts;
mod fresh;
mod jetstream;
mod label;
mod lanes;
mod link;
mod listing;
mod locks;
mod names;
mod pace;
mod reading;
mod record;
mod report;
mod restarts;
mod settings;
mod shard;
mod span;
mod steps;
mod streams;
mod subject;
mod swap;
mod task;
mod tears;

/// The driver, in the version that [`Builder::from_client`] takes.
pub use async_nats;
pub use builder::{Builder, open};
