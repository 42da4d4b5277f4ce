use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex, PoisonError};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

/// Text that a user could come to see: whatever is noted, and whatever is traced meanwhile.
#[derive(Clone, Default)]
pub(crate) struct Transcript(Arc<Mutex<String>>);

impl Transcript {
    /// Adds a value's `Debug` output, as a line.
    pub(crate) fn note(&self, shown: &dyn Debug) {
        let line = format!("{shown:?}");
        let mut text = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = writeln!(text, "{line}");
    }

    /// Records what this thread traces during `work`, at every level.
    pub(crate) fn record<T>(&self, work: impl FnOnce() -> T) -> T {
        // With a lone dispatcher, another thread that reaches a call site first would disable it.
        let _second = Dispatch::new(self.clone());
        tracing::dispatcher::with_default(&Dispatch::new(self.clone()), work)
    }

    pub(crate) fn text(&self) -> String {
        let text = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        text.clone()
    }
}

impl Subscriber for Transcript {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.note(&(span.metadata().target(), span.values()));
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        self.note(values);
    }

    fn event(&self, event: &Event<'_>) {
        let target = event.metadata().target();
        event.record(&mut |_: &_, value: &dyn Debug| self.note(&(target, value)));
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
