//! Serves a store over HTTP. This is `kv serve`, as a library.
//!
//! ```no_run
//! use kv_server::{Listener, Server, Tokens};
//!
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let tokens = Tokens::read("tokens.yaml").await?;
//! let server = Server::builder("sqlite:state.db", tokens).open().await?;
//!
//! // Mount it in an application of your own,
//! let application = axum::Router::new().nest("/kv", server.router());
//!
//! // or let it listen, until `server.stop()`.
//! server.serve(Listener::plain(([127, 0, 0, 1], 7379).into()).await?).await;
//! # Ok(()) }
//! ```
//!
//! Requests are logged through `tracing` under the target `kv_server`: failures as warnings,
//! refused tokens as information, and the rest at the debug level.

mod buckets;
mod budget;
mod call;
mod conceal;
mod extract;
mod gate;
mod limits;
mod listener;
mod meter;
mod places;
mod refusal;
mod routes;
mod server;
mod slow;
mod stream;
mod table;
mod tokens;

pub use limits::Limits;
pub use listener::Listener;
pub use meter::Metrics;
pub use server::{Builder, Server};
pub use tokens::Tokens;
