//! The kv-core contract as a test suite that any backend can run.
//!
//! Tell the suite how to open a store, in a test target that has `harness = false`:
//!
//! ```no_run
//! use kv_conformance::Fixture;
//! use std::process::ExitCode;
//!
//! fn main() -> ExitCode {
//!     let open = |options| kv_memory::Builder::new().options(options).open();
//!     kv_conformance::run([Fixture::in_process("memory", open)])
//! }
//! ```
//!
//! A backend with a server or a file uses [`Fixture::new`]. No rule is ever skipped.
//!
//! Each test is named after its rule, as in `memory::w2_revisions_rise_across_delete_and_expiry`,
//! and takes the filters and flags of `cargo test`. Tests run several at once, each on a Tokio
//! runtime of its own, in scratch buckets named `conformance-…` that are removed afterwards.
//!
//! | Variable | Sets |
//! |---|---|
//! | `KV_CONFORMANCE_SEED` | The seed of the model's random sequences (default 1) |
//! | `KV_CONFORMANCE_CASES` | How many sequences the model runs (default 12) |
//! | `KV_CONFORMANCE_BACKEND` | The fixtures to run, by name, with commas between (default all) |

#[cfg(test)]
mod broken;
mod context;
mod failure;
mod fixture;
mod interrupt;
mod model;
mod rule;
mod rules;
mod runner;
mod settings;
mod transcript;

pub use failure::Failure;
pub use fixture::Fixture;
pub use rule::Rule;
pub use runner::run;
pub use settings::Settings;
