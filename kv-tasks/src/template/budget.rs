use crate::json::Json;
use crate::limits::{MAX_EVENT_BYTES, MAX_TEMPLATE_STEPS};
use kv_core::{Error, Result};
use std::fmt::{self, Write};

/// What one field's templates have used so far. Loops and repeated expressions multiply a small
/// flow by the size of its event.
#[derive(Default)]
pub(super) struct Budget {
    bytes: usize,
    steps: usize,
}

impl Budget {
    pub(super) fn spend_step(&mut self) -> Result<()> {
        self.steps += 1;
        within(self.steps, MAX_TEMPLATE_STEPS, "steps")
    }

    pub(super) fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        within(self.bytes, MAX_EVENT_BYTES, "bytes")
    }

    /// Spends the length of the value's text, without making it.
    pub(super) fn spend_on(&mut self, value: &Json) -> Result<()> {
        write!(self, "{value}").or_else(|_| self.spend_bytes(0))
    }
}

impl Write for Budget {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.spend_bytes(text.len()).map_err(|_| fmt::Error)
    }
}

fn within(used: usize, limit: usize, unit: &str) -> Result<()> {
    if used <= limit {
        return Ok(());
    }
    let message = format!("rendering it goes past the limit of {limit} {unit}");
    Err(Error::invalid(message))
}
