use kv_core::backend::Secret;
use kv_core::{Options, Result, Store};
use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

/// What an outside backend is asked to open. See [`Builder::scheme`](crate::Builder::scheme).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Opening {
    /// The whole URL, which may hold credentials.
    pub url: Secret,
    /// The settings that every backend takes.
    pub options: Options,
    /// The file of credentials, if one was given.
    pub credentials_file: Option<PathBuf>,
}

type Opened = Pin<Box<dyn Future<Output = Result<Store>> + Send>>;

/// An outside backend, under its scheme.
#[derive(Clone)]
pub(crate) struct Scheme {
    pub(crate) name: String,
    pub(crate) open: Arc<dyn Fn(Opening) -> Opened + Send + Sync>,
}

// So that a builder can cross `catch_unwind`, whether or not it has an outside backend.
impl std::panic::UnwindSafe for Scheme {}
impl std::panic::RefUnwindSafe for Scheme {}

impl fmt::Debug for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
