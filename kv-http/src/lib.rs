//! A [`kv_core::Store`] that talks to `kv serve`, and the JSON that the two exchange.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let store = kv_http::Builder::new("https://kv.example.com:7379")
//!     .credentials_file("token.json")
//!     .open()
//!     .await?;
//! store.cluster().put("greeting", "hello").await?;
//! # Ok(()) }
//! ```
//!
//! A URL is `http://[:TOKEN@]HOST[:PORT],…[/PATH]`, or the same with `https`. Several hosts must
//! serve one store; the next is used when one fails. The path is where a proxy or another
//! application has mounted the server.
//!
//! | Parameter | Is |
//! |---|---|
//! | `bucket` | The bucket, unless the options choose one |
//! | `ca`, `cert`, `key` | With `https`, the [files of TLS](kv_core::backend::Tls::PARAMETERS) |

pub mod protocol;
pub mod wire;

mod client;

pub use client::Builder;

/// Opens the bucket at `url`. [`Builder`] takes settings.
pub async fn open(url: impl AsRef<str>) -> kv_core::Result<kv_core::Store> {
    Builder::new(url).open().await
}
