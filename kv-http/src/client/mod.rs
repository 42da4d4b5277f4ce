//! The `http://` backend.

mod backend;
mod builder;
mod lane;
mod learned;
mod link;
mod outgoing;
mod reply;
mod streams;

pub use builder::Builder;
