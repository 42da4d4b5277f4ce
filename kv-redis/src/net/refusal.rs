//! What the server's errors mean.

use kv_core::{Error, ErrorKind};
use redis::{RedisError, ServerError};

/// What to do about an error reply.
pub(super) enum Refusal {
    /// The slot belongs to the node at this `HOST:PORT`.
    Moved(String),
    /// The slot is on its way to the node at this `HOST:PORT`, which has these keys.
    Ask(String),
    NoScript,
    /// The server is not, or no longer, the primary.
    Replica(Error),
    /// The command did nothing, and may work in a moment.
    NotNow(Error),
    /// The command did nothing.
    Denied(Error),
    /// The command may have done anything.
    Strange(Error),
}

impl Refusal {
    pub(super) fn of(reply: &ServerError, server: &str) -> Self {
        let (code, details) = (reply.code(), reply.details().unwrap_or_default());
        let target = || details.rsplit(' ').next().unwrap_or_default().to_owned();
        // Redis 6.2 wraps the error of a command in a script in one of its own.
        let is =
            |name: &str| code == name || (code == "ERR" && details.contains(&format!("{name} ")));
        let error = |kind, cause: &str| Error::new(kind, format!("Redis at {server} {cause}"));
        let said = details.split(" script: ").next().unwrap_or(details);
        let quoting = |kind, cause: &str| error(kind, &format!("{cause} ({code} {said})"));

        match code {
            "MOVED" => Self::Moved(target()),
            "ASK" => Self::Ask(target()),
            "NOSCRIPT" => Self::NoScript,
            "KVFOREIGN" => Self::Denied(error(
                ErrorKind::Corrupt,
                &format!(
                    "has another program's data in the key {details}: remove it, or choose \
                     another bucket"
                ),
            )),
            "KVMISSING" => Self::Denied(error(
                ErrorKind::Corrupt,
                &format!("has lost the key {details}, perhaps to eviction: `maintain` rebuilds it"),
            )),
            _ if is("WRONGTYPE") => Self::Denied(error(
                ErrorKind::Corrupt,
                "has another program's data, of the wrong type, in one of the bucket's keys: \
                 remove it, or choose another bucket",
            )),
            _ if is("READONLY") => Self::Replica(error(
                ErrorKind::ReadOnly,
                "is a read-only replica: connect to the primary",
            )),
            _ if is("OOM") => Self::Denied(error(
                ErrorKind::Full,
                "is out of memory: delete entries, or raise its maxmemory",
            )),
            _ if is("MISCONF") => Self::Denied(quoting(
                ErrorKind::ReadOnly,
                "refuses writes because it cannot save to disk",
            )),
            _ if is("NOAUTH") || is("WRONGPASS") => Self::Denied(wrong_credentials(server)),
            _ if is("NOPERM") || is("ACL") || details.contains("user executing the script") => {
                Self::Denied(quoting(
                    ErrorKind::PermissionDenied,
                    "does not permit this user a command or key that the store needs",
                ))
            }
            _ if NOT_NOW.into_iter().any(is) => {
                Self::NotNow(quoting(ErrorKind::Unavailable, "cannot serve requests now"))
            }
            // The server echoes the arguments here, and they may hold values.
            _ if details.starts_with("unknown command") => Self::Denied(error(
                ErrorKind::Unsupported,
                &format!(
                    "is not a Redis 6.2 or later with scripts and streams ({})",
                    details.split(',').next().unwrap_or_default()
                ),
            )),
            _ => Self::Strange(quoting(ErrorKind::Other, "gave an error")),
        }
    }

    /// The error to report if nothing more is tried.
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Moved(_) | Self::Ask(_) | Self::NoScript => {
                let message = "the Redis servers keep redirecting the request";
                Error::new(ErrorKind::Unavailable, message)
            }
            Self::Replica(error)
            | Self::NotNow(error)
            | Self::Denied(error)
            | Self::Strange(error) => error,
        }
    }
}

const NOT_NOW: [&str; 7] = [
    "LOADING",
    "BUSY",
    "TRYAGAIN",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "NOREPLICAS",
    "UNBLOCKED",
];

fn wrong_credentials(server: &str) -> Error {
    let message = format!(
        "Redis at {server} refused authentication: the user or password is wrong or missing"
    );
    Error::new(ErrorKind::PermissionDenied, message)
}

/// Why a connection could not be made.
pub(super) fn connection_error(cause: &RedisError, server: &str) -> Error {
    let (kind, cause) = match (cause.kind(), cause.code()) {
        (_, Some("NOAUTH" | "WRONGPASS")) | (redis::ErrorKind::AuthenticationFailed, _) => {
            return wrong_credentials(server);
        }
        // The driver's text would hold the server's echo of the password.
        (redis::ErrorKind::RESP3NotSupported, _) => (
            ErrorKind::Unsupported,
            "it is not Redis 6.2 or later".to_owned(),
        ),
        (redis::ErrorKind::Parse, _) => (
            ErrorKind::Unsupported,
            "it does not speak the Redis protocol".to_owned(),
        ),
        _ => {
            let text = cause.to_string();
            let kind = if text.contains("certificate") || text.contains("Certificate") {
                ErrorKind::PermissionDenied
            } else if text.contains("switch database") {
                ErrorKind::InvalidInput
            } else {
                ErrorKind::Unavailable
            };
            (kind, text)
        }
    };
    Error::new(
        kind,
        format!("cannot connect to Redis at {server}: {cause}"),
    )
}
