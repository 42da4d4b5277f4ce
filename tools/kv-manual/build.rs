//! Makes a module of each `rust` block, exactly as a reader would paste it, and lists them.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../README.md");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![PathBuf::from("../../README.md")];
    for file in fs::read_dir("../../docs")? {
        pages.push(file?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.sort();

    let (mut modules, mut list) = (String::new(), String::new());
    for page in pages {
        let stem = page.file_stem().unwrap_or_default().to_string_lossy();
        for (line, source) in rust_blocks(&fs::read_to_string(&page)?) {
            let module = format!("{}_{line}", stem.to_lowercase().replace('-', "_"));
            let run = "pub fn run() -> crate::ExitCode { crate::Termination::report(main()) }";
            writeln!(modules, "#[allow(unreachable_pub)]\nmod {module} {{")?;
            writeln!(modules, "{source}\n{run}\n}}")?;
            let fields = format!("name: \"{stem}.md:{line}\", source: {source:?}");
            writeln!(list, "Example {{ {fields}, main: {module}::run }},")?;
        }
    }
    let code = format!("{modules}const EXAMPLES: &[Example] = &[\n{list}];");
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    Ok(fs::write(folder.join("examples.rs"), code)?)
}

/// Each block, with the number of the line that opens it.
fn rust_blocks(page: &str) -> Vec<(usize, String)> {
    let (mut lines, mut blocks) = ((1..).zip(page.lines().map(str::trim_start)), Vec::new());
    while let Some((number, _)) = lines.find(|(_, line)| line.starts_with("```rust")) {
        let rest = lines.by_ref().map(|(_, line)| line);
        let block: Vec<_> = rest.take_while(|line| *line != "```").collect();
        blocks.push((number, block.join("\n")));
    }
    blocks
}
