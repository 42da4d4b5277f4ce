use crate::limits::{MAX_EVENT_BYTES, MAX_TEMPLATE_STEPS};
use std::io;

/// What one field's templates have used so far. Loops and repeated expressions multiply a small
/// flow by the size of its event.
#[derive(Default)]
pub(super) struct Budget {
    bytes: usize,
    steps: usize,
}

impl Budget {
    pub(super) fn spend_step(&mut self) -> io::Result<()> {
        self.steps += 1;
        within(self.steps, MAX_TEMPLATE_STEPS, "steps")
    }

    pub(super) fn spend_bytes(&mut self, bytes: usize) -> io::Result<()> {
        self.bytes += bytes;
        within(self.bytes, MAX_EVENT_BYTES, "bytes")
    }
}

/// Serializing a value into the budget spends its size.
impl io::Write for Budget {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.spend_bytes(bytes.len()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn within(used: usize, limit: usize, unit: &str) -> io::Result<()> {
    if used <= limit {
        return Ok(());
    }
    let message = format!("rendering it goes past the limit of {limit} {unit}");
    Err(io::Error::other(message))
}
