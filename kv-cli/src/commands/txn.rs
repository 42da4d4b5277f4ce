use crate::exit::{Outcome, Status};
use crate::output::{self, Output};
use crate::settings::Settings;
use kv_core::{Applied, Error, Rejected, Result, Transacted, Written};
use kv_http::wire::{self, Numbers};
use std::io::{self, IsTerminal, Read};

/// Room for the largest transaction with every byte escaped as `\u0000`.
const MAX_BYTES: usize = 32 << 20;

/// Check, read and write several keys of a scope, together or not at all
#[derive(Debug, clap::Args)]
#[command(
    after_help = r#"Stdin is a JSON object with up to three lists, on up to 100 keys:
  checks  {"key": K, "revision": N} or {"key": K, "absent": true}
  reads   keys, which are read before the writes
  writes  {"op": "put", "key": K, "value": V}, or the op delete, incr (with "by") or touch;
          "ttl", "ttl_if_new", "keep_ttl" and "no_ttl" are like the options of those commands
Exits 1 if a check fails.

Examples:
  kv txn --json < claim.json
  echo '{"writes": [{"op": "incr", "key": "a", "by": -5}, {"op": "incr", "key": "b", "by": 5}]}' | kv txn"#
)]
pub(crate) struct Txn;

impl Txn {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        if io::stdin().is_terminal() {
            output::warn("type the transaction, and end it with Ctrl-D");
        }
        let request = read(io::stdin()).map_err(|error| error.context("stdin"))?;
        // Its mistakes show on an empty store too, and so never create a bucket.
        let rehearsal = settings.scoped(settings.empty_store().await?);
        let rehearsed = request.on(&rehearsal)?.await?;
        let store = if !request.writes() {
            settings.open_to_read().await?
        } else if rehearsed.is_applied() && request.stores() {
            settings.open().await?
        } else {
            settings.open_existing().await?
        };
        let result = request.on(&settings.scoped(store))?.await?;
        let record = wire::Transacted::new(&request, &result, Numbers::Plain);
        match result {
            Transacted::Applied(_) if output.is_json() => output.confirm(record),
            Transacted::Applied(applied) => print_applied(&applied, output),
            Transacted::Rejected(rejected) => output.refuse(record, reasons(&rejected)),
        }
    }
}

fn read(source: impl Read) -> Result<wire::Transaction> {
    let mut bytes = Vec::new();
    let read = source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|cause| Error::invalid(cause.to_string()))? > MAX_BYTES {
        let message = format!("it is too long; the limit is {MAX_BYTES} bytes");
        return Err(Error::invalid(message));
    }
    let text = str::from_utf8(&bytes)
        .map_err(|_| Error::invalid("the text is not UTF-8: save the file as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if !text.trim_start().starts_with('{') {
        let message = "a transaction is a JSON object with checks, reads and writes";
        return Err(Error::invalid(message));
    }
    serde_json::from_str(text).map_err(|cause| Error::invalid(cause.to_string()))
}

fn print_applied(applied: &Applied, output: &mut Output) -> Outcome {
    for (key, entry) in &applied.reads {
        let value = entry.as_ref().map(|entry| entry.value().as_bytes());
        output.row([key.as_bytes()].into_iter().chain(value))?;
    }
    for Written { key, count, .. } in &applied.writes {
        if let Some(count) = count {
            output.row([key.as_bytes(), count.to_string().as_bytes()])?;
        }
    }
    Ok(Status::DONE)
}

fn reasons(rejected: &Rejected) -> String {
    let states = (rejected.failed.iter()).map(|(key, entry)| super::state(key, entry.as_ref()));
    format!("nothing changed: {}", Vec::from_iter(states).join("; "))
}
