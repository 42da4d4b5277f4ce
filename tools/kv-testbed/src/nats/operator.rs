//! The chain of signed claims that a server in operator mode needs.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use nkeys::KeyPair;
use serde_json::{Value, json};

/// Creates an operator, an account with JetStream, and `user` in it. Writes the user's `.creds`
/// to `credentials` and returns the server's configuration.
pub(super) fn configure(user: &KeyPair, credentials: &Path) -> Result<String> {
    let operator = KeyPair::new_operator();
    let system = KeyPair::new_account();
    let account = KeyPair::new_account();

    let mut limits = json!({"subs": -1, "conn": -1, "data": -1, "payload": -1, "imports": -1,
        "exports": -1, "wildcards": true});
    let system_jwt = sign(
        &operator,
        &system,
        json!({"type": "account", "limits": limits}),
    )?;
    for jetstream_limit in ["mem_storage", "disk_storage", "streams", "consumer"] {
        limits[jetstream_limit] = json!(-1);
    }
    let account_jwt = sign(
        &operator,
        &account,
        json!({"type": "account", "limits": limits}),
    )?;
    let operator_jwt = sign(&operator, &operator, json!({"type": "operator"}))?;
    let user_jwt = sign(
        &account,
        user,
        json!({"type": "user", "subs": -1, "data": -1, "payload": -1}),
    )?;

    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    let blocks = [
        block("NATS USER JWT", user_jwt),
        block("USER NKEY SEED", user.seed()?),
    ];
    fs::write(credentials, blocks.join("\n"))?;

    let (system, account) = (system.public_key(), account.public_key());
    Ok(format!(
        "operator: {operator_jwt:?}\nsystem_account: {system}\nresolver: MEMORY\n\
         resolver_preload: {{\n{system}: {system_jwt:?}\n{account}: {account_jwt:?}\n}}"
    ))
}

fn sign(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> Result<String> {
    nats["version"] = json!(2);
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed = [header, claims]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    let signature = BASE64.encode(issuer.sign(signed.as_bytes())?);
    Ok(format!("{signed}.{signature}"))
}
