use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use std::fmt::Write;
use std::time::Duration;

/// A job that ends sooner than this shows no progress.
const SHOWN_AFTER: Duration = Duration::from_millis(500);

/// A running count on stderr, if that is a terminal. It is erased when it is dropped.
pub(crate) struct Progress(ProgressBar);

impl Progress {
    /// Starts counting. `label` follows the number, as in `12 entries exported`.
    pub(crate) fn start(label: &'static str) -> Self {
        let draw = move |state: &ProgressState, line: &mut dyn Write| {
            if state.elapsed() >= SHOWN_AFTER {
                let seconds = state.elapsed().as_secs();
                let _ = write!(line, "{} {label} ({seconds}s)", state.pos());
            }
        };
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(4));
        if let (false, Ok(style)) = (bar.is_hidden(), ProgressStyle::with_template("{count}")) {
            bar.set_style(style.with_key("count", draw));
            bar.enable_steady_tick(SHOWN_AFTER / 2);
        }
        Self(bar)
    }

    pub(crate) fn add(&self, count: u64) {
        self.0.inc(count);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
