//! Compiles the library that a `Machine` preloads into its processes.

use std::env;
use std::error::Error;
use std::path::Path;

const SOURCE: &str = "src/machine/shim.c";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let library = Path::new(&env::var("OUT_DIR")?).join("libmachine.so");
    let mut compile = cc::Build::new()
        .opt_level(2)
        .try_get_compiler()?
        .to_command();
    compile
        .args(["-shared", SOURCE, "-ldl", "-o"])
        .arg(&library);
    if !compile.status()?.success() {
        return Err(format!("cannot compile {SOURCE}").into());
    }
    println!("cargo::rustc-env=KV_MACHINE_SHIM={}", library.display());
    Ok(())
}
