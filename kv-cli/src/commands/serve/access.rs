//! Where the server's tokens come from.

use crate::exit::{Failure, Outcome};
use crate::{default_store, output};
use kv_core::backend::SecretFile;
use kv_core::{Error, Result};
use kv_server::Tokens;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const VARIABLE: &str = "KV_SERVE_TOKEN";
const OWN_FILE: &str = "serve-token";

pub(super) enum Access {
    Variable(Tokens),
    /// The file's, and the variable's if it is set too.
    Listed(PathBuf, Option<Tokens>),
    /// One token that the first start made.
    Own(PathBuf),
}

impl Access {
    pub(super) fn new(list: Option<PathBuf>) -> Outcome<Self> {
        let variable = std::env::var_os(VARIABLE).map(|it| Tokens::admin(&it.to_string_lossy()));
        let variable = variable
            .transpose()
            .map_err(|error| error.context(VARIABLE))?;
        match (list, variable) {
            (Some(path), variable) => Ok(Self::Listed(path, variable)),
            (None, Some(tokens)) => Ok(Self::Variable(tokens)),
            (None, None) => {
                default_store::create_folder()?;
                let path = default_store::folder()?.join(OWN_FILE);
                let shown = output::shown_path(&path);
                create_if_missing(&path).map_err(|cause| {
                    Failure::bad_input(format_args!("cannot write {shown}: {cause}"))
                        .and(format_args!("give --tokens, or set {VARIABLE}"))
                })?;
                output::note(format_args!("the token is in {shown}"));
                Ok(Self::Own(path))
            }
        }
    }

    pub(super) async fn tokens(&self) -> Result<Tokens> {
        match self {
            Self::Variable(tokens) => Ok(tokens.clone()),
            Self::Listed(path, None) => Tokens::read(path).await,
            Self::Listed(path, Some(more)) => more.clone().and(Tokens::read(path).await?),
            Self::Own(path) => {
                let file = SecretFile::new("token", path);
                Tokens::admin(&file.read().await?).map_err(|error| file.refuse(error))
            }
        }
    }

    /// A log names no path on the server.
    pub(super) fn without_path(&self, error: &Error) -> String {
        match self {
            Self::Variable(_) => error.to_string(),
            Self::Listed(path, _) | Self::Own(path) => {
                error.to_string().replace(&format!(" {path:?}"), "")
            }
        }
    }
}

/// The file appears whole and private, and two servers that start together get the same token.
fn create_if_missing(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(io::Error::other)?;
    let token = String::from_iter(secret.map(|byte| format!("{byte:02x}")));
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}
