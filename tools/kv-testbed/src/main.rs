//! Obtains the programs that its arguments name, and prints as JSON where they are.

use anyhow::{Result, bail};
use kv_testbed::{Binary, Program};
use serde_json::{Map, Value, json};

fn main() -> Result<()> {
    let mut programs = Map::new();
    for name in std::env::args().skip(1) {
        let Program { path, libraries } = match name.as_str() {
            "redis" => Binary::redis()?.into(),
            "postgres" => Program::postgres()?,
            "chromium" => Program::chromium()?,
            "nginx" => Program::nginx()?,
            "protoc" => Program::protoc()?,
            _ => bail!("no program is called {name:?}"),
        };
        programs.insert(name, json!({"path": path, "libraries": libraries}));
    }
    println!("{}", Value::Object(programs));
    Ok(())
}
