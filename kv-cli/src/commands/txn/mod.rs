mod request;

use super::records;
use crate::exit::{Outcome, Status};
use crate::output::{self, Output, Record};
use crate::settings::Settings;
use kv_core::{Applied, Rejected, Transacted, Written};
use request::{Op, Request};
use std::io::{self, IsTerminal};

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
        let request = Request::read(io::stdin()).map_err(|error| error.context("stdin"))?;
        // Its mistakes show on an empty store too, and so never create a bucket.
        let rehearsal = settings.scoped(settings.empty_store().await?);
        let rehearsed = request.on(&rehearsal)?.await?;
        let creates = |write: &request::Write| matches!(write.op, Op::Put | Op::Incr);
        let store = if request.writes.is_empty() {
            settings.open_to_read().await?
        } else if rehearsed.is_applied() && request.writes.iter().any(creates) {
            settings.open().await?
        } else {
            settings.open_existing().await?
        };
        match request.on(&settings.scoped(store))?.await? {
            Transacted::Applied(applied) => print_applied(&request, &applied, output),
            Transacted::Rejected(rejected) => print_rejected(&rejected, output),
        }
    }
}

fn print_applied(request: &Request, applied: &Applied, output: &mut Output) -> Outcome {
    if output.is_json() {
        let reads = (applied.reads.iter()).map(|(key, entry)| records::read(key, entry.as_ref()));
        let writes = request.writes.iter().zip(&applied.writes);
        let writes = writes.map(|(write, written)| record(write.op, written));
        let record = Record::of("applied", true).with_records("reads", reads);
        return output.confirm(record.with_records("writes", writes));
    }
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

fn record(op: Op, written: &Written) -> Record {
    let (key, revision) = (&written.key, written.revision);
    match op {
        Op::Put => records::put(key, true, revision),
        Op::Delete => records::deleted(key, revision.is_some()),
        Op::Incr => records::counted(key, written.count.unwrap_or_default(), revision),
        Op::Touch => records::touched(key, revision.is_some()),
    }
}

fn print_rejected(rejected: &Rejected, output: &mut Output) -> Outcome {
    let failed = || (rejected.failed.iter()).map(|(key, entry)| (key, entry.as_ref()));
    let records = failed().map(|(key, entry)| records::read(key, entry));
    let reasons = Vec::from_iter(failed().map(|(key, entry)| super::state(key, entry)));
    output.refuse(
        Record::of("applied", false).with_records("failed", records),
        format_args!("nothing changed: {}", reasons.join("; ")),
    )
}
