//! kv-core's own logic. What it promises through a backend is tested by kv-conformance.

mod forks;
mod hub;
mod observing;
mod requests;
mod schedules;
mod secret_file;
mod text_forms;
mod url;
