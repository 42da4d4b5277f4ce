//! Each deployment really starts, fails and stops.

mod lifetime;
mod nats;
mod proxy;
mod redis;
