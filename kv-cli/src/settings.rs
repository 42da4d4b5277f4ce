//! The options that every command takes, and the store that they name.

use crate::exit::{Failure, Outcome};
use crate::{default_store, parse};
use clap::parser::ValueSource;
use kv_core::{Access, Bucket, ErrorKind, Options, Scope, ScopeKind, ScopeSet, ScopedStore, Store};
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Settings {
    /// memory:, sqlite:PATH, redis://HOST, nats://HOST or http://HOST:PORT [default: a SQLite file in your data directory]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "KV_STORE", hide_env_values = true)]
    store: Option<String>,
    /// The bucket within the store [default: the URL's ?bucket=, or kv]
    #[arg(long, global = true, value_name = "NAME")]
    #[arg(env = "KV_BUCKET", hide_env_values = true)]
    bucket: Option<Bucket>,
    /// cluster, instance, instance:ID, workflow:ID, execution:ID or namespace:NAME
    #[arg(long, global = true, default_value = "cluster")]
    #[arg(env = "KV_SCOPE", hide_env_values = true)]
    pub(crate) scope: Scope,
    /// The id that the scope `instance` stands for [default: the host name]
    #[arg(long, global = true, value_name = "ID", value_parser = parse::instance)]
    #[arg(env = "KV_INSTANCE", hide_env_values = true)]
    instance: Option<String>,
    /// A file of credentials for Redis, NATS or `kv serve`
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
    /// Where each option's value came from.
    #[arg(skip)]
    pub(crate) sources: HashMap<String, ValueSource>,
}

impl Settings {
    pub(crate) fn is_flag(&self, option: &str) -> bool {
        self.sources.get(option) == Some(&ValueSource::CommandLine)
    }

    pub(crate) fn is_variable(&self, option: &str) -> bool {
        self.sources.get(option) == Some(&ValueSource::EnvVariable)
    }

    /// Opens the bucket, and creates it if it is missing.
    pub(crate) async fn open(&self) -> Outcome<Store> {
        self.create_default_folder()?;
        (self.connect(Access::Create).await?).map_err(|missing| self.blame(missing))
    }

    /// For a command that writes nothing. A missing bucket answers as an empty one.
    pub(crate) async fn open_to_read(&self) -> Outcome<Store> {
        self.open_or_empty(Access::ReadOnly).await
    }

    /// For a command that changes only what exists. A missing bucket answers as an empty one.
    pub(crate) async fn open_existing(&self) -> Outcome<Store> {
        self.open_or_empty(Access::Existing).await
    }

    /// For a command about a whole bucket, which a mistyped name must not satisfy.
    pub(crate) async fn require(&self, access: Access) -> Outcome<Store> {
        let bucket = self.bucket()?;
        self.connect(access).await?.map_err(|_| {
            let message = format!("there is no bucket {:?}", bucket.as_str());
            self.blame(kv_core::Error::new(ErrorKind::NotFound, message))
        })
    }

    async fn open_or_empty(&self, access: Access) -> Outcome<Store> {
        match self.connect(access).await? {
            Ok(store) => Ok(store),
            Err(_) => self.empty_store().await,
        }
    }

    /// The inner error says that the bucket is missing.
    pub(crate) async fn connect(&self, access: Access) -> Outcome<kv_core::Result<Store>> {
        let options = self.options()?.access(access);
        match self.builder()?.options(options).open().await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.blame(error)),
            opened => Ok(opened),
        }
    }

    pub(crate) fn builder(&self) -> Outcome<kv_connect::Builder> {
        let builder = kv_connect::Builder::new(self.url()?).options(self.options()?);
        Ok(match &self.credentials {
            Some(path) => builder.credentials_file(path),
            None => builder,
        })
    }

    pub(crate) async fn empty_store(&self) -> Outcome<Store> {
        let builder = kv_connect::Builder::new("memory:").options(self.options()?);
        Ok(builder.open().await?)
    }

    /// `store` in the chosen scope.
    pub(crate) fn scoped(&self, store: Store) -> ScopedStore {
        store.scope(self.scope.clone())
    }

    /// The chosen scope and, with `all`, every other one but the namespaces.
    pub(crate) fn scopes(&self, all: bool) -> Outcome<ScopeSet> {
        if !all {
            return Ok(self.scope.clone().into());
        }
        let narrows = self.is_flag("scope") || self.is_flag("instance");
        if narrows && self.scope.kind() != ScopeKind::Namespace {
            return Err(Failure::bad_input(
                "--all-scopes covers that scope already: leave out one or the other",
            ));
        }
        Ok(ScopeSet::all().with_scope(self.scope.clone()))
    }

    /// A flag beats a variable, whether it names the bucket itself or in a URL.
    pub(crate) fn bucket(&self) -> Outcome<Bucket> {
        let in_url = (self.given_url()).map(|url| kv_connect::Builder::new(url).bucket_in_url());
        let in_url = in_url.transpose().map_err(|error| self.blame(error))?;
        let (named, in_url) = match (self.bucket.clone(), in_url.flatten()) {
            (Some(named), Some(in_url)) if named != in_url => (named, in_url),
            (named, in_url) => return Ok(named.or(in_url).unwrap_or_default()),
        };
        let (url, option) = match (self.is_flag("store"), self.is_flag("bucket")) {
            (false, true) => return Ok(named),
            (true, false) => return Ok(in_url),
            (true, true) => ("--store", "--bucket"),
            (false, false) => ("KV_STORE", "KV_BUCKET"),
        };
        Err(Failure::bad_input(format_args!(
            "ambiguous: {url} names the bucket {in_url}, but {option} names {named}; leave one out"
        )))
    }

    pub(crate) fn options(&self) -> Outcome<Options> {
        let options = Options::new().bucket(self.bucket()?).timeout(self.timeout);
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
        self.store.clone().map_or_else(default_store::url, Ok)
    }

    pub(crate) fn create_default_folder(&self) -> Outcome<()> {
        match self.store {
            Some(_) => Ok(()),
            None => default_store::create_folder(),
        }
    }

    /// Says where the URL came from that `error` is about.
    pub(crate) fn blame(&self, error: kv_core::Error) -> Failure {
        let origin = match self.store {
            Some(_) if self.is_flag("store") => "--store",
            Some(_) => "KV_STORE",
            None => "the default store",
        };
        error.context(origin).into()
    }
}
