//! Checks the contract under crashes, cuts and failover. `cargo xtask faults` runs it.
//!
//! A [`Run`] starts a [`Target`]'s servers and plays rounds on them. In each, clients in separate
//! processes journal all that they do while each [`Fault`] strikes in turn. The journals make a
//! [`History`], and [`check`] says which [`Rule`]s it breaks. A [`Soak`] looks for leaks instead.
//!
//! ```
//! use kv_faults::history::{Address, Operation, Request, Response};
//! use kv_faults::{History, Moment, check};
//!
//! let read = Operation {
//!     address: Address { scope: kv_core::Scope::cluster(), key: "mode".into() },
//!     request: Request::Get,
//!     response: Response::Absent,
//!     called: Moment(10),
//!     returned: Moment(20),
//! };
//! let history = History { operations: vec![read], ..History::default() };
//! assert_eq!(check(&history).violations, []);
//! ```

pub mod history;

mod check;
mod child;
mod client;
mod clock;
mod crew;
mod deployment;
mod http_servers;
mod losses;
mod nemesis;
mod round;
mod run;
mod soak;
mod tally;
mod target;

pub use check::{Rule, Verdict, Violation, check, check_within};
pub use child::work_as_child;
pub use clock::Moment;
pub use history::History;
pub use nemesis::Fault;
pub use run::{Run, exercise};
pub use soak::{Gauge, Soak, Soaked};
pub use tally::Tally;
pub use target::{Safety, Target};
