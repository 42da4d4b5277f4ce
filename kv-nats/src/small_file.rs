//! Reads the files that settings name.

use kv_core::{Error, Result};
use std::fmt::Display;
use std::path::Path;
use tokio::io::AsyncReadExt;

/// Several times a system's whole bundle of authorities.
const MAX_BYTES: u64 = 1 << 20;

/// A file of credentials or certificates.
pub(crate) struct SmallFile<'a> {
    /// What it is for, as errors call it.
    pub(crate) role: &'a str,
    pub(crate) path: &'a Path,
}

impl SmallFile<'_> {
    pub(crate) async fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let reading = async {
            let file = tokio::fs::File::open(self.path).await?;
            file.take(MAX_BYTES + 1).read_to_end(&mut bytes).await
        };
        if reading.await.map_err(|cause| self.refuse(cause))? as u64 > MAX_BYTES {
            return Err(self.refuse(format!("it is over the limit of {MAX_BYTES} bytes")));
        }
        Ok(bytes)
    }

    pub(crate) fn refuse(&self, cause: impl Display) -> Error {
        let Self { role, path } = self;
        Error::invalid(format!("cannot use the {role} file {path:?}: {cause}"))
    }
}
