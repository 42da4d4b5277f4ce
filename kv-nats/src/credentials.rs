//! Who we log in as.

use async_nats::ConnectOptions;
use kv_core::Result;
use kv_core::backend::{Secret, SecretFile, StoreUrl};
use std::path::Path;

/// The login in a URL: a user and password, or a token alone.
pub(crate) fn from_url(url: &StoreUrl) -> ConnectOptions {
    let text = |secret: &Secret| secret.expose().to_owned();
    match (url.user().map(text), url.password().map(text)) {
        (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user, password),
        (Some(token), None) | (None, Some(token)) => ConnectOptions::with_token(token),
        (None, None) => ConnectOptions::new(),
    }
}

/// Adds the login in a `.creds` file, or an nkey seed that stands alone or in JSON.
pub(crate) async fn add_file(options: ConnectOptions, path: &Path) -> Result<ConnectOptions> {
    let file = SecretFile::new("credentials", path);
    let text = file.read().await?;
    // Parsers' messages may quote the secret.
    let options = match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(json) => (json["nkey"]["seed"].as_str()).map(|seed| options.nkey(seed.trim().into())),
        Err(_) if text.contains("JWT-----") => options.credentials(&text).ok(),
        Err(_) => (text
            .lines()
            .map(str::trim)
            .find(|line| line.starts_with("SU")))
        .map(|seed| options.nkey(seed.into())),
    };
    options.ok_or_else(|| {
        file.refuse(r#"it must be a .creds file, a user's nkey seed, or JSON of the form {"nkey":{"seed":"S…"}}"#)
    })
}
