//! Each deployment really starts, fails and stops.

mod lifetime;
mod machine;
mod nats;
mod proxy;
mod redis;
