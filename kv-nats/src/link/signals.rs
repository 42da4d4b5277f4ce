//! What the driver tells only its event callback, such as the server's refusals.
//!
//! A refusal names no request, so each request that waits looks for one that fits it.

use async_nats::{ClientError, ConnectErrorKind, Event, ServerError, Subject};
use kv_core::backend::ConnectionMonitor;
use kv_core::{Error, ErrorKind};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Weak;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

const REMEMBERED_DENIALS: usize = 256;
/// A line that broke the connection is not sent again for this long. The limit may be raised.
const LINE_MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Signals {
    gave_up: AtomicBool,
    /// The longest protocol line since the last that was too long.
    longest_line: AtomicUsize,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    monitor: Weak<ConnectionMonitor>,
    /// The subjects that could not be published to, newest first.
    denials: VecDeque<(Instant, String)>,
    /// Why the latest subscription to an inbox failed.
    deafness: Option<(Instant, Error)>,
    /// A line of this length is past the server's `max_control_line`.
    long_line: Option<(Instant, usize)>,
    /// The latest failure to reconnect, and whether the server turned us away.
    failure: Option<(Instant, bool)>,
}

/// What a request has sent.
#[derive(Clone, Copy)]
pub(super) struct Sent<'a> {
    pub(super) subjects: &'a [Subject],
    pub(super) longest_line: usize,
    pub(super) since: Instant,
}

impl Signals {
    pub(crate) fn note(&self, event: Event) {
        let (mut heard, now) = (self.heard.lock(), Instant::now());
        let monitor = heard.monitor.upgrade();
        match event {
            Event::Connected => monitor.iter().for_each(|it| it.connected()),
            Event::Disconnected => (monitor.iter()).for_each(|it| it.disconnected(super::BROKE)),
            Event::ClientError(ClientError::MaxReconnects) => self.gave_up.store(true, Relaxed),
            Event::ClientError(ClientError::Other(text)) => {
                use ConnectErrorKind::{Dns, Io, TimedOut};
                let is_outage = [Dns, Io, TimedOut].iter().any(|it| it.to_string() == text);
                heard.failure = Some((now, !is_outage));
            }
            Event::ServerError(ServerError::Other(text)) => {
                let subject = text.split('"').nth(1).unwrap_or_default();
                let says = |words| text.to_ascii_lowercase().contains(words);
                if says("violation for publish") {
                    heard.denials.truncate(REMEMBERED_DENIALS);
                    heard.denials.push_front((now, subject.to_owned()));
                } else if says("violation for subscription") && !subject.starts_with("$JS.") {
                    heard.deafness = Some((now, inbox_denied(subject)));
                } else if says("maximum subscriptions") {
                    let message = "the NATS server allows this connection no further subscription: \
                                   raise its max_subscriptions";
                    heard.deafness = Some((now, Error::new(ErrorKind::Unsupported, message)));
                } else if says("maximum control line") {
                    let length = self.longest_line.swap(0, Relaxed);
                    heard.long_line = (length > 0).then_some((now, length));
                }
            }
            _ => {}
        }
    }

    /// Only the session in use may say whether the store is connected.
    pub(super) fn report_to(&self, monitor: Weak<ConnectionMonitor>) {
        self.heard.lock().monitor = monitor;
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.gave_up.load(Relaxed)
    }

    pub(super) fn has_failed_since(&self, since: Instant) -> bool {
        (self.heard.lock().failure).is_some_and(|(when, _)| when >= since)
    }

    /// Whether the latest attempt to reconnect failed on the login or on TLS.
    pub(super) fn was_turned_away(&self) -> bool {
        (self.heard.lock().failure).is_some_and(|(_, was_turned_away)| was_turned_away)
    }

    /// Notes a line that is about to be sent, unless it would break the connection again.
    pub(super) fn admit(&self, line: usize) -> Result<(), Error> {
        match self.heard.lock().long_line {
            Some((when, length)) if line >= length && when.elapsed() < LINE_MEMORY => {
                return Err(line_too_long(line));
            }
            _ => self.longest_line.fetch_max(line, Relaxed),
        };
        Ok(())
    }

    /// Why the server did not take what was sent, if it has said so.
    pub(super) fn refusal(&self, sent: Sent<'_>) -> Option<Error> {
        let heard = self.heard.lock();
        let is_ours = |&(when, length): &_| when >= sent.since && sent.longest_line >= length;
        if heard.long_line.as_ref().is_some_and(is_ours) {
            return Some(line_too_long(sent.longest_line));
        }
        let mut recent = heard.denials.iter().take_while(|it| it.0 >= sent.since);
        let (_, denied) = recent.find(|it| sent.subjects.iter().any(|ours| names(&it.1, ours)))?;
        let message = format!("the NATS user may not publish to {denied}");
        Some(Error::new(ErrorKind::PermissionDenied, message))
    }

    /// Why a subscription that was made at `since` may bring nothing.
    pub(super) fn deafness(&self, since: Instant) -> Option<Error> {
        let heard = self.heard.lock();
        let (when, error) = heard.deafness.as_ref()?;
        (*when >= since).then(|| error.clone())
    }
}

/// A server takes its own domain out of a subject before it looks at permissions.
fn names(denied: &str, subject: &str) -> bool {
    let request = (subject.strip_prefix("$JS.")).and_then(|rest| Some(rest.split_once(".API.")?.1));
    denied == subject || request == Some(denied.strip_prefix("$JS.API.").unwrap_or(denied))
}

fn inbox_denied(inbox: &str) -> Error {
    let prefix = inbox.split('.').next().unwrap_or_default();
    let message = format!(
        "the NATS user may not subscribe to {prefix}.>: allow that, or name the prefix that it may \
         use with inbox_prefix= in the URL"
    );
    Error::new(ErrorKind::PermissionDenied, message)
}

fn line_too_long(line: usize) -> Error {
    Error::invalid(format!(
        "the key and its scope need a protocol line of about {line} bytes, which is past the NATS \
         server's max_control_line: raise that, or shorten them"
    ))
}

#[cfg(test)]
mod tests {
    use super::names;

    #[test]
    fn a_denial_fits_its_own_subject_with_or_without_the_domain_and_no_other() {
        for (denied, subject, fits) in [
            ("$KV.kv.k", "$KV.kv.k", true),
            ("$KV.kv.k", "$JS.hub.API.$KV.kv.k", true),
            ("$JS.API.STREAM.INFO.S", "$JS.hub.API.STREAM.INFO.S", true),
            ("$JS.API.DIRECT.GET.S.$KV.kv.k", "$KV.kv.k", false),
            (
                "$JS.API.DIRECT.GET.S.$KV.kv.k",
                "$JS.hub.API.$KV.kv.k",
                false,
            ),
            ("$KV.kv.k", "$KV.kv.k2", false),
        ] {
            assert_eq!(names(denied, subject), fits, "{denied} and {subject}");
        }
    }
}
