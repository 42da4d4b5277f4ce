//! Prints, as JSON, where the programs are that `cargo xtask n8n` runs beside n8n.

use anyhow::Result;
use kv_testbed::{Binary, Program};
use serde_json::json;

fn main() -> Result<()> {
    let described = |it: Program| json!({"path": it.path, "libraries": it.libraries});
    let programs = json!({
        "redis": described(Binary::redis()?.into()),
        "postgres": described(Program::postgres()?),
        "chromium": described(Program::chromium()?),
    });
    println!("{programs}");
    Ok(())
}
