//! Store URLs as tasks write them.

use crate::spelling::abridged;
use kv_connect::BackendKind;
use kv_core::backend::{Host, StoreUrl};
use kv_core::{Error, Result};
use std::fmt;

/// A store's URL. Its `Debug` form leaves out credentials.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    kind: BackendKind,
    url: String,
    without_secrets: String,
    /// The same for two spellings of one server's URL.
    server: String,
}

impl Address {
    /// A task's URL, which is a NATS server's if it has no scheme.
    pub(crate) fn of_task(url: &str) -> Result<Self> {
        let url = url.trim();
        match BackendKind::of(url) {
            _ if url.is_empty() => Err(Error::invalid("must not be blank")),
            Ok(BackendKind::Memory | BackendKind::Sqlite) => Self::new(url),
            _ if url.contains(":/") => Self::new(url),
            _ => Self::new(&format!("nats://{url}")),
        }
    }

    pub(crate) fn new(url: &str) -> Result<Self> {
        let url = url.trim();
        let kind = BackendKind::of(url)?;
        let server = match kind {
            BackendKind::Redis => server(kind, &url.parse()?, 6379),
            BackendKind::Nats => server(kind, &url.parse()?, 4222),
            BackendKind::Http => server(kind, &url.parse()?, 80),
            _ => format!("{kind}:{}", url.split_once(':').unwrap_or_default().1),
        };
        let without_secrets = match kind {
            BackendKind::Memory | BackendKind::Sqlite => url.to_owned(),
            _ => url.parse::<StoreUrl>()?.to_string(),
        };
        Ok(Self {
            kind,
            url: url.to_owned(),
            without_secrets,
            server,
        })
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// A server's URL loses its user, password and parameters.
    pub(crate) fn without_secrets(&self) -> &str {
        &self.without_secrets
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.kind != BackendKind::Memory
    }

    pub(crate) fn is_same_server(&self, other: &Self) -> bool {
        self.server == other.server
    }
}

fn server(kind: BackendKind, url: &StoreUrl, default_port: u16) -> String {
    let with_port = |host: &Host| host.or_port(default_port).to_string();
    let mut hosts: Vec<_> = url.hosts().iter().map(with_port).collect();
    hosts.sort();
    let path = Some(url.shown_path()).filter(|path| !["/", "/0"].contains(path));
    format!("{kind}://{}{}", hosts.join(","), path.unwrap_or(""))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&abridged(&self.server))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({:?})", self.server)
    }
}
