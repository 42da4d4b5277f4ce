use crate::exit::{Failure, Outcome};
use crate::output::{self, Output};
use crate::parse;
use crate::settings::Settings;
use kv_core::limits::DEFAULT_MAX_VALUE_BYTES;
use kv_core::{Conditional, Revision};
use kv_http::wire::{self, Numbers};
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

/// Write a value
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Without a TTL option, any deadline is cleared. Exits 1 if the condition fails.

Examples:
  kv put greeting hello
  kv put logo < logo.png
  kv put seen:4711 '' --if-absent --ttl 24h
  kv put cursor page-4 --if-revision 17")]
pub(crate) struct Put {
    /// The key to write
    #[arg(value_parser = parse::key)]
    key: String,
    /// The value [default: the exact bytes of stdin]
    #[arg(allow_negative_numbers = true)]
    value: Option<OsString>,
    /// Expire the key after this long
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, group = "expiry")]
    ttl: Option<Duration>,
    /// Keep the key's deadline
    #[arg(long, group = "expiry")]
    keep_ttl: bool,
    /// Set this TTL on a new key, and keep the deadline of an existing one
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, group = "expiry")]
    ttl_if_new: Option<Duration>,
    /// Write only if the key does not exist
    #[arg(long, group = "condition")]
    if_absent: bool,
    /// Write only if the key is at this revision
    #[arg(long, value_name = "N", value_parser = parse::revision, group = "condition")]
    if_revision: Option<Revision>,
}

impl Put {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let value = match self.value {
            Some(value) => value.into_encoded_bytes(),
            None => read_stdin()?,
        };
        let scoped = settings.scoped(settings.open().await?);
        let put = scoped.put(&self.key, value);
        let put = match (self.ttl, self.ttl_if_new) {
            (Some(ttl), _) => put.ttl(ttl),
            (_, Some(ttl)) => put.ttl_if_new(ttl),
            _ if self.keep_ttl => put.keep_ttl(),
            _ => put,
        };
        let result = if self.if_absent || self.if_revision.is_some() {
            put.if_unchanged(self.if_revision).await?
        } else {
            Conditional::Applied(put.await?)
        };
        let record = wire::Put::new(&self.key, &result, Numbers::Plain);
        match result {
            Conditional::Applied(_) => output.confirm(record),
            Conditional::Rejected(current) => {
                output.refuse(record, super::rejection(&self.key, current.as_ref()))
            }
        }
    }
}

fn read_stdin() -> Outcome<Vec<u8>> {
    if io::stdin().is_terminal() {
        output::warn("type the value, and end it with Ctrl-D");
    }
    read_value(io::stdin()).map_err(|cause| Failure::bad_input(format_args!("stdin: {cause}")))
}

/// Reads to the end, or until it is clear that the value is too large.
pub(super) fn read_value(source: impl Read) -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    let mut source = source.take(DEFAULT_MAX_VALUE_BYTES as u64 + 1);
    if source.read_to_end(&mut value)? > DEFAULT_MAX_VALUE_BYTES {
        return Err(io::Error::other(format!(
            "too large for a value; the limit is {DEFAULT_MAX_VALUE_BYTES} bytes"
        )));
    }
    Ok(value)
}
