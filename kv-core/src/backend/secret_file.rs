use crate::{Error, Result};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Several times a system's whole bundle of certificate authorities.
const MAX_BYTES: usize = 1 << 20;
const LONGEST_SHOWN_PATH: usize = 512;

/// A file of credentials or certificates that a setting names.
///
/// Its errors quote neither the contents nor a "path" that may be the secret itself.
#[derive(Clone, Copy)]
pub struct SecretFile<'a> {
    role: &'a str,
    path: &'a Path,
}

impl<'a> SecretFile<'a> {
    /// `role` is what errors call the file, such as `credentials` or `ca`.
    pub fn new(role: &'a str, path: &'a Path) -> Self {
        Self { role, path }
    }

    /// The text, of at most 1 MiB, without a byte order mark or blank lines. Each line is trimmed,
    /// and ends in `\n`.
    pub async fn read(self) -> Result<String> {
        let text = self.read_as_written().await?;
        let lines = text.split(['\r', '\n']);
        let lines = lines.map(str::trim).filter(|line| !line.is_empty());
        Ok(lines.flat_map(|line| [line, "\n"]).collect())
    }

    /// Like [`Self::read`], but the lines stay as they are, as YAML needs.
    pub async fn read_as_written(self) -> Result<String> {
        let path = self.path.to_owned();
        let reading = tokio::task::spawn_blocking(move || read_text(&path));
        let text = reading.await.unwrap_or_else(|cause| Err(cause.into()));
        let text = text.map_err(|cause| self.refuse(cause))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    /// The error for a file that cannot be used. `cause` must not quote it.
    pub fn refuse(self, cause: impl Display) -> Error {
        let role = self.role;
        Error::invalid(match self.shown_path() {
            Some(path) => format!("cannot use the {role} file {path:?}: {cause}"),
            None => format!(
                "cannot use the {role} file: {cause}; give its path, not its contents (what was \
                 given is not shown, since it may be a secret)"
            ),
        })
    }

    fn shown_path(self) -> Option<&'a Path> {
        let Self { path, .. } = self;
        let text = path.to_string_lossy();
        let is_document = text.contains(['{', '"', '\n', '\r']) || text.contains("-----");
        let is_file_type = |it: &str| it.len() <= 5 && it.bytes().all(|it| it.is_ascii_lowercase());
        let has_file_type = (path.extension().and_then(|it| it.to_str())).is_some_and(is_file_type);
        let is_folder = |it: &Path| it.file_name().is_some() && it.is_dir();
        let looks_like_one = has_file_type || path.ancestors().any(is_folder) || path.exists();
        (text.len() <= LONGEST_SHOWN_PATH && !is_document && looks_like_one).then_some(path)
    }
}

impl std::fmt::Debug for SecretFile<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut file = f.debug_tuple("SecretFile");
        file.field(&self.role).field(&self.shown_path()).finish()
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_BYTES as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8"))
}
