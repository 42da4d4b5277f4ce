//! Runs kv-conformance against the store whose URL is in `KV_STORE`, in scratch buckets.
//!
//! `KV_CREDENTIALS` may name a credentials file. `cargo xtask conformance --url URL` runs this.

use kv_conformance::Fixture;
use kv_connect::{BackendKind, Builder};
use kv_core::{Bucket, Error, ErrorKind, Options, Result, StoreId};
use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    match fixture() {
        Ok(fixture) => kv_conformance::run([fixture]),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn fixture() -> Result<Fixture> {
    let url = env::var("KV_STORE").map_err(|_| Error::invalid("set KV_STORE to a store's URL"))?;
    let kind = BackendKind::of(&url)?;
    if kind == BackendKind::Memory {
        let advice =
            "memory: cannot be opened twice; run `cargo xtask conformance --backend memory`";
        return Err(Error::invalid(advice));
    }
    let mut builder = Builder::new(url);
    if let Some(path) = env::var_os("KV_CREDENTIALS").filter(|path| !path.is_empty()) {
        builder = builder.credentials_file(path);
    }
    let open = move |options| builder.clone().options(options).open();

    // A wrong URL or password is then one quick error, and not a slow one from every test.
    let probe = Bucket::new(format!("conformance-{}", StoreId::random()))?;
    let store = open(Options::new().bucket(probe)).await?;
    let several = store.cluster().get_many(["a", "b"]).await;
    store.destroy().await?;

    // Only an older NATS server may refuse several keys, perhaps behind `kv serve`.
    let may_refuse = matches!(kind, BackendKind::Nats | BackendKind::Http);
    let fixture = Fixture::new(kind.to_string(), open);
    Ok(match several {
        Err(it) if may_refuse && it.kind() == ErrorKind::Unsupported => {
            fixture.refuses_several_keys()
        }
        _ => fixture,
    })
}
