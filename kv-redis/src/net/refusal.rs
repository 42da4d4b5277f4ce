//! What the server's errors mean.

use kv_core::{Error, ErrorKind};
use redis::{RedisError, ServerError};

/// Why a request or a handshake failed, by what to do about it.
#[derive(Clone)]
pub(super) enum Refusal {
    /// The slot belongs to the node at this `HOST:PORT`.
    Moved(String),
    /// The slot is on its way to the node at this `HOST:PORT`, which has these keys.
    Ask(String),
    NoScript,
    /// The server is not, or no longer, the primary.
    Replica(Error),
    /// No connection could be made.
    Unreachable(Error),
    /// The request may work in a moment.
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
            "KVOPAQUE" => Self::Denied(error(
                ErrorKind::Unsupported,
                "does not give its replication id, so locks could not notice a restart or a \
                 failover: use another server, or add ?durability=none",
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
            _ if is("READONLY") || details.starts_with("WAIT cannot be used with replica") => {
                Self::replica(server)
            }
            _ if details.contains("cluster support disabled") => Self::Denied(error(
                ErrorKind::Unsupported,
                "is not a Cluster: use redis://",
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
            _ if details.starts_with("unknown command") => {
                Self::Denied(error(ErrorKind::Unsupported, &lacking(details)))
            }
            _ => Self::Strange(quoting(ErrorKind::Other, "gave an error")),
        }
    }

    pub(super) fn replica(server: &str) -> Self {
        let message = format!(
            "Redis at {server} is a replica, which takes no writes and may serve old data.\n\
             Give the primary's address, or the sentinels' with redis+sentinel://."
        );
        Self::Replica(Error::new(ErrorKind::ReadOnly, message))
    }

    pub(super) fn of_connecting(error: Error) -> Self {
        match error.is_transient() {
            true => Self::Unreachable(error),
            false => Self::Denied(error),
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
            | Self::Unreachable(error)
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

/// Explains an unknown command, without the server's echo of the arguments, which may hold values.
fn lacking(details: &str) -> String {
    match details.split(['`', '\'']).nth(1).unwrap_or_default() {
        "SENTINEL" => "is not a sentinel: use redis://".to_owned(),
        command => format!(
            "lacks the command {command}: it must be Redis 6.2 or later with scripts and streams, \
             and a sentinel needs redis+sentinel://"
        ),
    }
}

fn wrong_credentials(server: &str) -> Error {
    let message = format!(
        "Redis at {server} refused authentication: the user or password is wrong or missing"
    );
    Error::new(ErrorKind::PermissionDenied, message)
}

/// Why a connection could not be made.
pub(super) fn connection_error(cause: RedisError, server: &str) -> Error {
    use redis::ErrorKind::{AuthenticationFailed, Parse, RESP3NotSupported};
    let text = cause.to_string();
    let says = |words: &str| text.to_lowercase().contains(words);
    let (kind, reason) = match (cause.kind(), cause.code()) {
        (_, Some("NOAUTH" | "WRONGPASS")) | (AuthenticationFailed, _) => {
            return wrong_credentials(server);
        }
        // The driver's text would hold the server's echo of the password.
        (kind, _) if kind == RESP3NotSupported || says("unknown command") => (
            ErrorKind::Unsupported,
            "it lacks HELLO or SELECT, which Redis 6.2 and later have",
        ),
        (Parse, _) => (
            ErrorKind::Unsupported,
            "it does not speak the Redis protocol",
        ),
        (_, Some("DENIED")) => (
            ErrorKind::PermissionDenied,
            "it is in protected mode, which takes no remote client until it has a password",
        ),
        // A server with no room says so and hangs up, and the driver may see only the hang-up.
        _ if ["broken pipe", "reset by peer", "end of file"]
            .into_iter()
            .any(says) =>
        {
            (
                ErrorKind::Unavailable,
                "it closed the connection: it may have reached its max number of clients, or differ \
             from the URL in whether it uses TLS",
            )
        }
        // The driver drops the code of an error in reply to SELECT.
        _ if says("certificate") || says("no permissions") => (ErrorKind::PermissionDenied, &*text),
        _ if says("out of range") || says("cluster mode") => (ErrorKind::InvalidInput, &*text),
        _ => (ErrorKind::Unavailable, &*text),
    };
    let message = format!("cannot connect to Redis at {server}: {reason}");
    let error = Error::new(kind, message);
    // Any other cause may hold the server's echo of the password.
    match cause.is_io_error() {
        true => error.with_source(cause),
        false => error,
    }
}
