//! The server on a loopback port, as any HTTP client and the `http://` backend see it.

mod bad_input;
mod bounds;
mod client;
mod events;
mod keys;
mod lifecycle;
mod locks;
mod rights;
mod site;
mod tasks;
