//! What nearly every test needs.

pub(crate) use super::rival::Rival;
pub(crate) use super::steps::*;
pub(crate) use crate::Rule;
pub(crate) use crate::context::Context;
pub(crate) use crate::failure::{Verdict, ensure, ensure_eq, fail};
pub(crate) use crate::rule::rules;
pub(crate) use kv_core::*;
pub(crate) use std::time::Duration;
pub(crate) use tokio::time::{Instant, sleep};
