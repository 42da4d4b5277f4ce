use crate::url::signed_in;
use kv_core::{Error, Result};
use redis::RedisConnectionInfo;
use serde::Deserialize;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: usize = 64 << 10;

/// The contents of a credentials file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Credentials {
    username: Option<String>,
    password: String,
}

impl Credentials {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let refuse = |cause| {
            Error::invalid(format!(
                "cannot read the credentials file {path:?}: {cause}"
            ))
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| refuse(cause.to_string()))?;
        if bytes.len() > MAX_BYTES {
            return Err(refuse(format!("it is larger than {MAX_BYTES} bytes")));
        }
        let text = str::from_utf8(&bytes).map_err(|_| refuse("it is not UTF-8".to_owned()))?;
        // The parser's own message may quote the password.
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| {
            refuse(format!(
                "it must be JSON with the text fields \"password\" and, if needed, \"username\" \
                 (see line {}, column {})",
                cause.line(),
                cause.column()
            ))
        })
    }

    /// A file without a user name keeps the one in `settings`.
    pub(crate) fn apply_to(&self, settings: RedisConnectionInfo) -> RedisConnectionInfo {
        let user = self.username.as_deref().filter(|name| !name.is_empty());
        signed_in(settings, user, Some(&self.password))
    }
}
