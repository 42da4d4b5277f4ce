//! The checks must reject what is wrong, and every backend must pass them.

mod backends;
mod events;
mod keys;
mod locks;
mod planted;
mod script;
mod soak;
