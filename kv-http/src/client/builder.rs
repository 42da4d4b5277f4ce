use super::backend::Http;
use super::link::{Link, Request};
use crate::protocol::Buckets;
use kv_core::backend::{Secret, SecretFile, StoreUrl, Tls};
use kv_core::{Bucket, Error, Options, Result, Store};
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Opens a store on `kv serve`, with settings.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    url: Secret,
    options: Options,
    credentials_file: Option<PathBuf>,
}

impl Builder {
    /// A store at a URL in the [crate's](crate) form. It is checked on opening.
    pub fn new(url: impl AsRef<str>) -> Self {
        Self {
            url: Secret::new(url.as_ref()),
            options: Options::new(),
            credentials_file: None,
        }
    }

    /// The bucket, timeout and other settings that every backend takes.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// A file that holds `{"token": "…"}`, in place of the URL's token.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// Opens the store. By default it creates the bucket if that is missing.
    pub async fn open(self) -> Result<Store> {
        let url = self.url()?;
        let link = self.link(&url).await?;
        let options = self.options.or_bucket(url.bucket()?);
        let backend = Http::open(link, &options).await?;
        Ok(Store::new(Arc::new(backend), options))
    }

    /// The buckets that the token can read, in order. It opens none and creates nothing.
    pub async fn buckets(self) -> Result<Vec<Bucket>> {
        let link = self.link(&self.url()?).await?;
        let request = Request::get("/v1/buckets").failing_fast();
        link.ask::<Buckets>(&request).await?.parse()
    }

    fn url(&self) -> Result<StoreUrl> {
        let url: StoreUrl = self.url.expose().parse()?;
        match url.scheme() {
            "http" => url.allow_parameters(&["bucket"])?,
            "https" => url.allow_parameters(&[&["bucket"], &Tls::PARAMETERS[..]].concat())?,
            _ => {
                return Err(Error::invalid(
                    "the URL must start with http:// or https://",
                ));
            }
        }
        if url.hosts().is_empty() {
            return Err(Error::invalid("the URL names no host"));
        }
        if url.user().is_some() {
            let message = "the token goes after a colon, with no user: http://:TOKEN@HOST:PORT";
            return Err(Error::invalid(message));
        }
        Ok(url)
    }

    async fn link(&self, url: &StoreUrl) -> Result<Link> {
        let token = match (&self.credentials_file, url.password()) {
            (Some(path), _) => read_token(path).await?,
            (None, Some(token)) => token.clone(),
            (None, None) => {
                return Err(Error::new(
                    kv_core::ErrorKind::PermissionDenied,
                    "the server needs a token: give it as in http://:TOKEN@HOST:PORT, or in a \
                     credentials file",
                ));
            }
        };
        let tls = Tls::from_url(url).await?;
        Link::new(url, &token, &tls, self.options.backend_timeout())
    }
}

async fn read_token(path: &Path) -> Result<Secret> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Credentials {
        token: String,
    }

    let file = SecretFile::new("credentials", path);
    // The parser's own message may quote the token.
    let parsed = serde_json::from_str::<Credentials>(&file.read().await?);
    let credentials = parsed.map_err(|_| file.refuse(r#"it must hold {"token": "…"}"#))?;
    Ok(Secret::new(credentials.token.trim()))
}
