//! What the feature `metrics` records. Without it, all of this compiles to nothing.

#![cfg_attr(not(feature = "metrics"), allow(unused_variables))]

use crate::{Error, ErrorKind, Update};
#[cfg(feature = "metrics")]
use metrics::{Key, Label, Level, Metadata};
#[cfg(feature = "metrics")]
use std::time::{Instant, SystemTime};

#[cfg(feature = "metrics")]
const REQUESTS: &str = "kv_request_duration_seconds";

/// A kind of request, as spans and metrics name it.
pub(crate) struct Operation {
    pub(crate) name: &'static str,
    /// Ready-made, so that a request that succeeds allocates nothing for them.
    #[cfg(feature = "metrics")]
    labels_of_success: [Label; 2],
}

macro_rules! operations {
    ($($constant:ident = $name:literal),+) => {$(
        pub(crate) static $constant: Operation = Operation {
            name: $name,
            #[cfg(feature = "metrics")]
            labels_of_success: [
                Label::from_static_parts("operation", $name),
                Label::from_static_parts("outcome", "ok"),
            ],
        };
    )+};
}

operations!(
    GET = "get",
    PUT = "put",
    DELETE = "delete",
    INCREMENT = "increment",
    TOUCH = "touch",
    TRANSACTION = "transaction",
    WATCH = "watch",
    INFO = "info",
    PING = "ping"
);

/// One request, from its start.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) operation: &'static Operation,
    #[cfg(feature = "metrics")]
    started: Instant,
}

impl Timing {
    #[inline]
    pub(crate) fn start(operation: &'static Operation) -> Self {
        Self {
            operation,
            #[cfg(feature = "metrics")]
            started: Instant::now(),
        }
    }

    #[inline]
    pub(crate) fn end(self, failure: Option<&Error>) {
        #[cfg(feature = "metrics")]
        {
            static METADATA: Metadata<'_> = Metadata::new("kv_core", Level::INFO, None);
            let Self { operation, started } = self;
            let key = match failure.map(|error| error.kind().as_str()) {
                None => Key::from_static_parts(REQUESTS, &operation.labels_of_success),
                Some(kind) => Key::from_parts(
                    REQUESTS,
                    &[("operation", operation.name), ("outcome", kind)],
                ),
            };
            metrics::with_recorder(|recorder| recorder.register_histogram(&key, &METADATA))
                .record(started.elapsed());
        }
    }
}

/// Notes what a watch has received.
#[inline]
pub(crate) fn watched(next: &crate::Result<Update>) {
    match next {
        #[cfg(feature = "metrics")]
        Ok(Update::Event(event)) => {
            let now = crate::Timestamp::from(SystemTime::now());
            let lag = now.saturating_duration_since(event.time());
            metrics::histogram!("kv_watch_lag_seconds").record(lag);
        }
        Err(error) if error.kind() == ErrorKind::Lagged => count("kv_watches_lagged_total"),
        _ => {}
    }
}

pub(crate) fn count(name: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!(name).increment(1);
}
