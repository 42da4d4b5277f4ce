//! From a store URL to connection settings.

use crate::Durability;
use crate::credentials::Credentials;
use crate::net::Topology;
use kv_core::backend::{Secret, StoreUrl, Tls};
use kv_core::{Bucket, Error, Result};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};
use std::str::FromStr;

const SCHEMES: &[&str] = &[
    "redis",
    "rediss",
    "redis+unix",
    "redis+cluster",
    "rediss+cluster",
    "redis+sentinel",
    "rediss+sentinel",
];

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const LONGEST_PATH: usize = 256;

/// All that a URL says.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) topology: Topology,
    pub(crate) tls: Option<Tls>,
    pub(crate) bucket: Option<Bucket>,
    pub(crate) durability: Option<Durability>,
    pub(crate) shards: Option<usize>,
    pub(crate) wait_replicas: Option<u32>,
}

impl Target {
    /// It reads the certificate files that the URL names. `login` replaces the URL's credentials.
    pub(crate) async fn parse(text: &str, login: Option<&Credentials>) -> Result<Self> {
        let url: StoreUrl = text.parse()?;
        if !SCHEMES.contains(&url.scheme()) {
            return Err(Error::invalid(format!(
                "{}:// is not a Redis URL: use {}://",
                url.scheme(),
                SCHEMES.join("://, ")
            )));
        }
        let (protocol, form) = url.scheme().split_once('+').unwrap_or((url.scheme(), ""));
        let tls = protocol == "rediss";
        let mut known = vec!["bucket", "durability", "shards", "wait_replicas"];
        known.extend(match form {
            "cluster" => &[][..],
            "unix" => &["db", "user", "pass"],
            "sentinel" => &["db", "sentinel_username", "sentinel_password"],
            _ => &["db"],
        });
        if tls {
            known.extend(Tls::PARAMETERS);
        }
        url.allow_parameters(&known)?;

        let parts = Parts {
            url: &url,
            login,
            tls,
        };
        Ok(Self {
            topology: match form {
                "unix" => parts.unix_socket(),
                "cluster" => parts.cluster(),
                "sentinel" => parts.sentinel(),
                _ => parts.single(),
            }?,
            bucket: url.bucket()?,
            tls: match tls {
                true => Some(Tls::from_url(&url).await?),
                false => None,
            },
            durability: url.parameter("durability").map(str::parse).transpose()?,
            shards: number(&url, "shards")?,
            wait_replicas: number(&url, "wait_replicas")?,
        })
    }
}

struct Parts<'a> {
    url: &'a StoreUrl,
    login: Option<&'a Credentials>,
    tls: bool,
}

impl Parts<'_> {
    fn single(&self) -> Result<Topology> {
        let settings = self.settings(self.url.path())?;
        let servers = <[_; 1]>::try_from(self.servers(REDIS_PORT, &settings)?);
        let [server] = servers.map_err(|_| {
            Error::invalid("several Redis hosts need redis+cluster:// or redis+sentinel://")
        })?;
        Ok(Topology::Single(server))
    }

    fn unix_socket(&self) -> Result<Topology> {
        let has_host = self
            .url
            .hosts()
            .iter()
            .any(|host| host.name() != "localhost");
        if has_host || self.url.path().is_empty() {
            let message =
                "write a socket's URL with its full path, as in redis+unix:///run/redis.sock";
            return Err(Error::invalid(message));
        }
        self.expect_plain_path()?;
        let address = ConnectionAddr::Unix(self.url.path().into());
        Ok(Topology::Single(server(address, &self.settings("")?)?))
    }

    fn cluster(&self) -> Result<Topology> {
        let settings = self.settings(self.url.path())?;
        if settings.db() != 0 {
            return Err(Error::invalid("a Redis Cluster has only database 0"));
        }
        Ok(Topology::Cluster(self.servers(REDIS_PORT, &settings)?))
    }

    fn sentinel(&self) -> Result<Topology> {
        self.expect_plain_path()?;
        let path = self.url.path().trim_start_matches('/');
        let (name, database) = path.split_once('/').unwrap_or((path, ""));
        if name.is_empty() {
            let message = "name the primary in the URL, as in redis+sentinel://HOST:26379/NAME";
            return Err(Error::invalid(message));
        }
        let login = signed_in(
            RedisConnectionInfo::default(),
            self.url.parameter("sentinel_username"),
            self.url.parameter("sentinel_password"),
        );
        let sentinels = self.servers(SENTINEL_PORT, &login)?;
        let settings = self.settings(database)?;
        Ok(Topology::Sentinel {
            primary: sentinels[0].clone().set_redis_settings(settings),
            sentinels,
            name: name.to_owned(),
        })
    }

    /// Errors name a socket or a primary, so that name must not have swallowed a password.
    fn expect_plain_path(&self) -> Result<()> {
        let hidden = &self.url.path()[self.url.shown_path().len()..];
        if hidden.contains('=') || hidden.starts_with('#') || self.url.path().len() > LONGEST_PATH {
            let message =
                "the Redis URL's path is too long, or has parameters without a ? before them";
            return Err(Error::invalid(message));
        }
        Ok(())
    }

    /// The credentials and the database, which is `path` or the `db` parameter.
    fn settings(&self, path: &str) -> Result<RedisConnectionInfo> {
        let Self { url, .. } = self;
        let database: u32 = match (path.trim_matches('/'), number(url, "db")?) {
            ("", parameter) => parameter.unwrap_or(0),
            (_, Some(_)) => return Err(Error::invalid("the URL gives the database twice")),
            (path, None) => path.parse().map_err(|_| {
                Error::invalid("a Redis URL's path must be a database number, as in /0")
            })?,
        };
        let settings = signed_in(
            RedisConnectionInfo::default().set_db(database.into()),
            url.user().map(Secret::expose).or(url.parameter("user")),
            url.password().map(Secret::expose).or(url.parameter("pass")),
        );
        Ok(match self.login {
            Some(login) => login.apply_to(settings),
            None => settings,
        })
    }

    /// One or more servers.
    fn servers(&self, port: u16, settings: &RedisConnectionInfo) -> Result<Vec<ConnectionInfo>> {
        if self.url.hosts().is_empty() {
            return Err(Error::invalid("the Redis URL names no host"));
        }
        let hosts = self.url.hosts().iter();
        let servers = hosts.map(|host| {
            let (host, port) = (host.name().to_owned(), host.port().unwrap_or(port));
            let address = match self.tls {
                true => ConnectionAddr::TcpTls {
                    host,
                    port,
                    insecure: false,
                    tls_params: None,
                },
                false => ConnectionAddr::Tcp(host, port),
            };
            server(address, settings)
        });
        servers.collect()
    }
}

fn server(address: ConnectionAddr, settings: &RedisConnectionInfo) -> Result<ConnectionInfo> {
    let info = address.into_connection_info();
    let info = info.map_err(|cause| Error::invalid(format!("not a Redis address: {cause}")))?;
    Ok(info.set_redis_settings(settings.clone()))
}

pub(crate) fn signed_in(
    mut settings: RedisConnectionInfo,
    user: Option<&str>,
    password: Option<&str>,
) -> RedisConnectionInfo {
    // The driver would ignore a user who has no password, and act as the default one.
    if let Some(password) = password.or(user.and(Some(""))) {
        settings = settings.set_password(password);
    }
    match user {
        Some(user) => settings.set_username(user),
        None => settings,
    }
}

fn number<T: FromStr>(url: &StoreUrl, name: &str) -> Result<Option<T>> {
    let number = url.parameter(name).map(str::parse).transpose();
    number.map_err(|_| Error::invalid(format!("the URL's {name} must be a whole number")))
}

#[cfg(test)]
mod tests;
