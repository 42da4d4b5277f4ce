//! The contract, on the in-memory backend.

use kv_conformance::Fixture;
use std::process::ExitCode;

fn main() -> ExitCode {
    let open = |options| kv_memory::Builder::new().options(options).open();
    kv_conformance::run([Fixture::in_process("memory", open)])
}
