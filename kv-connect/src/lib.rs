//! Opens a [`kv_core::Store`] from a URL, so that configuration picks the backend.
//!
//! ```
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let url = std::env::var("MY_SERVICE_STORE").unwrap_or_else(|_| "memory:".to_owned());
//! let store = kv_connect::open(url).await?;
//! assert_eq!(store.cluster().increment("starts").await?, 1);
//! # Ok(()) }
//! ```
//!
//! | URL | Cargo feature |
//! |---|---|
//! | `memory:`, a new and empty store each time | `memory` |
//! | `sqlite:PATH` | `sqlite` |
//! | `redis://HOST:PORT`, `rediss://HOST:PORT`, `redis+unix:///PATH` | `redis` |
//! | `redis+cluster://HOST:PORT,…`, `redis+sentinel://HOST:PORT,…/NAME` | `redis` |
//! | `nats://HOST:PORT,…`, `tls://…`, `ws://…`, `wss://…` | `nats` |
//! | `http://:TOKEN@HOST:PORT`, `https://…`, for `kv serve` | `http` |
//!
//! Every feature is on by default. A backend's own options are query parameters, which its crate
//! lists; an unknown one is an error. No error or `Debug` output shows a URL's credentials.
//! [`Builder::scheme`] adds a backend of your own.

mod backend_kind;
mod builder;
mod built_in;
mod scheme;

pub use backend_kind::BackendKind;
pub use builder::Builder;
pub use scheme::Opening;

/// Opens the default bucket at `url`. [`Builder`] takes settings.
pub async fn open(url: impl AsRef<str>) -> kv_core::Result<kv_core::Store> {
    Builder::new(url).open().await
}
