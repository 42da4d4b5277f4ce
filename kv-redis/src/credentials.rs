use crate::url::signed_in;
use kv_core::Result;
use kv_core::backend::SecretFile;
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
    pub(crate) async fn read(path: &Path) -> Result<Self> {
        let file = SecretFile::new("credentials", path);
        let text = file.read().await?;
        // The parser's own message may quote the password.
        serde_json::from_str(&text).map_err(|_| {
            file.refuse(r#"it must be JSON with the text fields "password" and perhaps "username""#)
        })
    }

    /// A file without a user name keeps the one in `settings`.
    pub(crate) fn apply_to(&self, settings: RedisConnectionInfo) -> RedisConnectionInfo {
        let user = self.username.as_deref().filter(|name| !name.is_empty());
        signed_in(settings, user, Some(&self.password))
    }
}
