//! From a store URL to connection settings.

use crate::Durability;
use crate::credentials::Credentials;
use crate::net::Topology;
use crate::text_file;
use kv_core::backend::{Secret, StoreUrl};
use kv_core::{Error, Result};
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};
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

/// All that a URL says.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) topology: Topology,
    pub(crate) durability: Option<Durability>,
    pub(crate) shards: Option<usize>,
    pub(crate) wait_replicas: Option<u32>,
}

impl Target {
    /// It reads the certificate files that the URL names. `login` replaces the URL's credentials.
    pub(crate) fn parse(text: &str, login: Option<&Credentials>) -> Result<Self> {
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
        let mut known = vec!["durability", "shards", "wait_replicas"];
        known.extend(match form {
            "cluster" => &[][..],
            "unix" => &["db", "user", "pass"],
            "sentinel" => &["db", "sentinel_username", "sentinel_password"],
            _ => &["db"],
        });
        if tls {
            known.extend(["ca", "cert", "key"]);
        }
        url.allow_parameters(&known)?;

        let certificates = tls.then(|| certificates(&url)).transpose()?;
        let parts = Parts {
            url: &url,
            login,
            certificates,
        };
        Ok(Self {
            topology: match form {
                "unix" => parts.unix_socket(),
                "cluster" => parts.cluster(),
                "sentinel" => parts.sentinel(),
                _ => parts.single(),
            }?,
            durability: url.parameter("durability").map(str::parse).transpose()?,
            shards: number(&url, "shards")?,
            wait_replicas: number(&url, "wait_replicas")?,
        })
    }
}

struct Parts<'a> {
    url: &'a StoreUrl,
    login: Option<&'a Credentials>,
    /// `None` without TLS.
    certificates: Option<TlsCertificates>,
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
        let has_host = self.url.hosts().iter().any(|host| host != "localhost");
        if has_host || self.url.path().is_empty() {
            let message =
                "write a socket's URL with its full path, as in redis+unix:///run/redis.sock";
            return Err(Error::invalid(message));
        }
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
            let with_port = host.rsplit_once(':');
            let with_port = with_port.and_then(|(host, port)| Some((host, port.parse().ok()?)));
            let (host, port) = with_port.unwrap_or((host, port));
            let host = host.trim_matches(['[', ']']).to_owned();
            let Some(certificates) = self.certificates.clone() else {
                return server(ConnectionAddr::Tcp(host, port), settings);
            };
            let address = ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            };
            let client = Client::build_with_tls(server(address, settings)?, certificates);
            let client = client.map_err(|cause| {
                Error::invalid(format!("cannot use the URL's ca, cert or key: {cause}"))
            })?;
            Ok(client.get_connection_info().clone())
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

fn certificates(url: &StoreUrl) -> Result<TlsCertificates> {
    let read = |name| url.parameter(name).map(|path| pem(name, path)).transpose();
    let client_tls = match (read("cert")?, read("key")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig {
            client_cert,
            client_key,
        }),
        (None, None) => None,
        _ => {
            return Err(Error::invalid(
                "the URL must give both cert and key, or neither",
            ));
        }
    };
    Ok(TlsCertificates {
        client_tls,
        root_cert: read("ca")?,
    })
}

fn pem(name: &str, path: &str) -> Result<Vec<u8>> {
    let refuse = |cause| Error::invalid(format!("cannot read the {name} file {path:?}: {cause}"));
    let text = text_file::read(path.as_ref()).map_err(|cause| refuse(cause.to_string()))?;
    if !text.contains("-----BEGIN ") {
        return Err(refuse("it is not in PEM form".to_owned()));
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests;
