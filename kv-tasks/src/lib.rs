//! Key-value, trigger and lock tasks, described in YAML or JSON and run on any kv-core store.
//!
//! The four kinds of task keep the fields, defaults and outputs of the tools that they come from:
//! flowgen's `nats_kv_store`, and n8n's KV Storage, KV Storage Trigger and Concurrency Lock nodes.
//! `docs/tasks.md` lists them all.
//!
//! ```
//! use kv_tasks::Runner;
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> kv_core::Result<()> {
//! let flow = r#"
//! - kv_storage:
//!     name: count
//!     operation: incrementValue
//!     key: "logins.{{event.data.user}}"
//!     ttl: 1h
//! "#;
//! let runner = Runner::new(flow.parse()?, kv_memory::open())
//!     .workflow_id("sign-in")
//!     .event(json!({"user": 17}));
//!
//! assert_eq!(runner.run().await?[0].output, json!({"val": [1]}));
//! assert_eq!(runner.run().await?[0].output, json!({"val": [2]}));
//! # Ok(()) }
//! ```
//!
//! The cargo features `memory`, `sqlite`, `redis` and `nats`, all on by default, say which URLs
//! [`Stores`] can open.

pub mod limits;
pub mod nodes;

mod address;
mod convert;
mod data;
mod document;
mod execution;
mod fields;
mod flow;
mod input;
mod json;
mod kinds;
mod loader;
mod open_stores;
mod outputs;
mod renewal;
mod report;
mod retry;
mod runner;
mod slips;
mod spelling;
mod stores;
mod supervisor;
mod task;
mod template;
mod variables;
mod view;

pub use data::{Data, read_event};
pub use flow::Flow;
pub use report::{Branch, Ending, Report, TaskRun};
pub use runner::Runner;
pub use stores::{Precedence, Stores};
