//! The options that every command takes, and the store that they name.

use crate::exit::{Failure, Outcome, Status};
use crate::parse;
use kv_core::{Bucket, Options, Scope, ScopeSet, ScopedStore, Store};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Settings {
    /// memory:, sqlite:PATH, redis://HOST or nats://HOST [default: a SQLite file in your data directory]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "KV_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Whether the URL came from `--store`, rather than from its variable.
    #[arg(skip)]
    pub(crate) store_is_flag: bool,
    /// The bucket within the store
    #[arg(long, global = true, value_name = "NAME", default_value = "kv")]
    #[arg(env = "KV_BUCKET", hide_env_values = true)]
    bucket: Bucket,
    /// cluster, instance, instance:ID, workflow:ID, execution:ID or namespace:NAME
    #[arg(long, global = true, default_value = "cluster")]
    #[arg(env = "KV_SCOPE", hide_env_values = true)]
    pub(crate) scope: Scope,
    /// The id that the scope `instance` stands for [default: the host name]
    #[arg(long, global = true, value_name = "ID", value_parser = parse::instance)]
    #[arg(env = "KV_INSTANCE", hide_env_values = true)]
    instance: Option<String>,
    /// A file of credentials for Redis or NATS
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "KV_CREDENTIALS", hide_env_values = true)]
    pub(crate) credentials: Option<PathBuf>,
    /// How long one request may take
    #[arg(long, global = true, value_name = "DURATION", default_value = "5s")]
    #[arg(env = "KV_TIMEOUT", hide_env_values = true, value_parser = parse::timeout)]
    timeout: Duration,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Settings {
    pub(crate) async fn open(&self) -> Outcome<Store> {
        let mut builder = kv_connect::Builder::new(self.url()?).options(self.options()?);
        if let Some(path) = &self.credentials {
            builder = builder.credentials_file(path);
        }
        builder.open().await.map_err(|error| self.blame(error))
    }

    pub(crate) async fn open_scope(&self) -> Outcome<ScopedStore> {
        Ok(self.open().await?.scope(self.scope.clone()))
    }

    /// The chosen scope and, with `all`, every other one but the namespaces.
    pub(crate) fn scopes(&self, all: bool) -> ScopeSet {
        if all {
            ScopeSet::all().with_scope(self.scope.clone())
        } else {
            self.scope.clone().into()
        }
    }

    pub(crate) fn options(&self) -> Outcome<Options> {
        let options = Options::new().bucket(self.bucket.clone());
        let options = options.timeout(self.timeout);
        match &self.instance {
            Some(id) => Ok(options.instance(id)?),
            None => Ok(options),
        }
    }

    /// The URL from the flag or the variable.
    pub(crate) fn given_url(&self) -> Option<&str> {
        self.store.as_deref()
    }

    pub(crate) fn url(&self) -> Outcome<String> {
        self.store.clone().map_or_else(default_url, Ok)
    }

    /// Says where the URL came from that `error` is about.
    pub(crate) fn blame(&self, error: kv_core::Error) -> Failure {
        let origin = match self.store {
            Some(_) if self.store_is_flag => "--store",
            Some(_) => "KV_STORE",
            None => "the default store",
        };
        error.context(origin).into()
    }
}

/// Names `kv/store.db` in the user's data directory, and creates its folder.
fn default_url() -> Outcome<String> {
    let unusable = |cause: String| {
        Failure::new(
            Status::UNAVAILABLE,
            format_args!("the default store: {cause}"),
        )
        .and("name another with --store or KV_STORE")
    };
    let data = dirs::data_local_dir().ok_or_else(|| unusable("HOME is not set".into()))?;
    let folder = data.join("kv");
    (DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder))
    .map_err(|cause| unusable(format!("cannot create {}: {cause}", folder.display())))?;
    let path = folder.to_string_lossy();
    let path = path.replace('%', "%25").replace('?', "%3F");
    Ok(format!("sqlite://{path}/store.db"))
}
