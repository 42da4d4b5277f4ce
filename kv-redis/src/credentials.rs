use crate::text_file;
use crate::url::signed_in;
use kv_core::{Error, Result};
use redis::RedisConnectionInfo;
use serde::Deserialize;
use std::path::Path;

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
        let text = text_file::read(path).map_err(|cause| refuse(cause.to_string()))?;
        // The parser's own message may quote the password.
        serde_json::from_str(&text).map_err(|cause| {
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
