//! The lines of `watch`, `history` and `checkpoint skip`.

use super::Output;
use crate::exit::Outcome;
use kv_core::{Event, Item, Scope, Value};
use kv_http::wire::{Changed, Numbers};

pub(crate) fn print_event(event: &Event, output: &mut Output) -> Outcome<()> {
    match output.is_json() {
        true => output.json(&Changed::new(event, Numbers::Plain)),
        false => print_row(
            event.kind().as_str(),
            event.scope(),
            event.key(),
            event.value(),
            output,
        ),
    }
}

pub(crate) fn print_current(item: &Item, output: &mut Output) -> Outcome<()> {
    match output.is_json() {
        true => output.json(&Changed::current(item, Numbers::Plain)),
        false => print_row(
            "current",
            item.scope(),
            item.key(),
            Some(item.value()),
            output,
        ),
    }
}

fn print_row(
    kind: &str,
    scope: &Scope,
    key: &str,
    value: Option<&Value>,
    output: &mut Output,
) -> Outcome<()> {
    let scope = scope.to_string();
    let cells = [kind, &scope, key].map(str::as_bytes);
    output.row(cells.into_iter().chain(value.map(Value::as_bytes)))
}
