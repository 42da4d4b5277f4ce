//! The parts of the manual that runs write.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{Nats, Redis};

const END: &str = "<!-- end -->";

/// A Markdown file with parts that stand between `<!-- generated: NAME -->` and `<!-- end -->`.
#[derive(Debug)]
pub struct Page(PathBuf);

impl Page {
    /// The page in this file.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// The page of results, in the workspace at `root`.
    pub fn results(root: &Path) -> Self {
        Self(root.join("docs/results.md"))
    }

    /// Puts `text` in place of one part.
    pub fn replace(&self, name: &str, text: &str) -> Result<()> {
        let (path, start) = (&self.0, format!("<!-- generated: {name} -->"));
        let page = fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        let lacks = |line: &str| format!("{path:?} lacks the line {line}");
        let (before, rest) = page.split_once(&start).with_context(|| lacks(&start))?;
        let (_, after) = rest.split_once(END).with_context(|| lacks(END))?;
        let text = text.trim_end();
        Ok(fs::write(
            path,
            format!("{before}{start}\n\n{text}\n\n{END}{after}"),
        )?)
    }

    /// A sentence that names this machine and its servers.
    pub fn setting() -> Result<String> {
        let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = processors.lines().find(|it| it.starts_with("model name"));
        let model = model.and_then(|line| line.split_once(": "));
        Ok(format!(
            "Measured on {} cores ({}), with Redis {} and NATS {}.",
            std::thread::available_parallelism()?,
            model.map_or(std::env::consts::ARCH, |(_, model)| model),
            Redis::start()?.version(),
            Nats::start()?.version(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_replaced_and_the_rest_stays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let part =
            |name, text| format!("# {name}\n<!-- generated: {name} -->\n\n{text}\n\n{END}\n");
        fs::write(&file, part("a", "old") + &part("b", "old")).unwrap();
        let page = Page::at(file.path().into());
        page.replace("a", "new\n").unwrap();
        assert!(page.replace("c", "new").is_err());
        let written = fs::read_to_string(&file).unwrap();
        assert_eq!(written, part("a", "new") + &part("b", "old"));
    }
}
