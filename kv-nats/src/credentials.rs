//! Who we log in as.

use crate::small_file::SmallFile;
use async_nats::ConnectOptions;
use kv_core::Result;
use kv_core::backend::{Secret, StoreUrl};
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

/// Adds the login in a `.creds` file, or in a JSON file with an nkey seed.
pub(crate) async fn add_file(options: ConnectOptions, path: &Path) -> Result<ConnectOptions> {
    let role = "credentials";
    let file = SmallFile { role, path };
    let text = String::from_utf8(file.read().await?);
    let text = text.map_err(|_| file.refuse("it is not UTF-8"))?;
    // The driver is strict about blanks and line ends. Parsers' messages may quote the secret.
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let lines = lines.map(str::trim).filter(|line| !line.is_empty());
    let text: String = lines.flat_map(|line| [line, "\n"]).collect();
    let options = match serde_json::from_str::<serde_json::Value>(&text) {
        Ok(json) => (json["nkey"]["seed"].as_str()).map(|seed| options.nkey(seed.trim().into())),
        Err(_) => options.credentials(&text).ok(),
    };
    options.ok_or_else(|| {
        file.refuse(r#"it must be a .creds file, or JSON of the form {"nkey":{"seed":"S…"}}"#)
    })
}
