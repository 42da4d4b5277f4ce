use anyhow::Result;

use crate::cargo::{command, run as cargo};

pub(crate) fn run() -> Result<()> {
    cargo(&mut command(&["fmt", "--all", "--check"]))?;
    let mut clippy = command(&["clippy", "--workspace", "--locked", "--all-targets"]);
    crate::program::provide("protoc", "PROTOC", &mut clippy)?;
    cargo(clippy.args(["--features=kv-bench/etcd", "--", "-Dwarnings"]))?;
    // Without the tests, whose dependencies can switch on a feature that a crate forgot to declare.
    cargo(&mut command(&["check", "--workspace", "--locked"]))?;
    for features in ["--features=", "--features=memory"] {
        let mut clippy = command(&["clippy", "-p", "kv-connect", "--locked", features]);
        cargo(clippy.args(["--no-default-features", "--", "-Dwarnings"]))?;
    }
    // A manifest can build and still not package, as when it needs a crate that is not published.
    cargo(command(&["package", "--workspace", "--locked"]).args(["--no-verify", "--allow-dirty"]))?;
    cargo(
        command(&["doc", "--workspace", "--locked", "--no-deps"]).env("RUSTDOCFLAGS", "-Dwarnings"),
    )?;
    crate::node::lint()
}
