//! Requests about a whole bucket.

use kv_core::{Bucket, Error, HistoryLimits, Info, Maintenance, Reclaimed, Result};
use serde::{Deserialize, Serialize};

/// The bounds on a bucket's history of events.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct History {
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    events: u64,
    #[cfg_attr(feature = "openapi", schema(format = "uint64"))]
    bytes: u64,
}

impl From<HistoryLimits> for History {
    fn from(limits: HistoryLimits) -> Self {
        let (events, bytes) = (limits.events(), limits.bytes());
        Self { events, bytes }
    }
}

impl From<History> for HistoryLimits {
    fn from(history: History) -> Self {
        Self::new(history.events, history.bytes)
    }
}

/// How to open a bucket.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Open {
    /// Create it if it is missing, which takes the access `write`.
    pub create: bool,
    /// Store these bounds in it. To change them takes the access `admin`.
    pub history: Option<History>,
}

/// What a store says about itself.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BucketInfo {
    /// What the server keeps its data in.
    backend: String,
    server_version: Option<String>,
    format_version: Option<u32>,
    /// The time on the clock that decides expiry.
    now: String,
    history: Option<History>,
    /// Ways in which this deployment can lose data or grow without bound.
    warnings: Vec<String>,
}

/// Leaves out the details, which name the server's files and hosts.
impl From<Info> for BucketInfo {
    fn from(info: Info) -> Self {
        Self {
            backend: info.backend,
            server_version: info.server_version,
            format_version: info.format_version,
            now: info.now.to_string(),
            history: info.history.map(History::from),
            warnings: info.warnings,
        }
    }
}

impl BucketInfo {
    /// The report.
    pub fn parse(self) -> Result<Info> {
        let mut info = Info::new(self.backend, self.now.parse()?);
        info.server_version = self.server_version;
        info.format_version = self.format_version;
        info.history = self.history.map(HistoryLimits::from);
        info.warnings = self.warnings;
        Ok(info)
    }
}

/// How far maintenance may go.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Maintain {
    /// Also take over a bucket that another tool created.
    upgrade: bool,
    /// Also remove every past value. Saved cursors then lag.
    drop_history: bool,
}

impl From<Maintenance> for Maintain {
    fn from(maintenance: Maintenance) -> Self {
        Self {
            upgrade: maintenance == Maintenance::Upgrade,
            drop_history: maintenance == Maintenance::DropHistory,
        }
    }
}

impl Maintain {
    /// The kind of maintenance.
    pub fn parse(self) -> Result<Maintenance> {
        match (self.upgrade, self.drop_history) {
            (false, false) => Ok(Maintenance::Routine),
            (true, false) => Ok(Maintenance::Upgrade),
            (false, true) => Ok(Maintenance::DropHistory),
            (true, true) => Err(Error::invalid(
                r#"give "upgrade" or "drop_history", not both"#,
            )),
        }
    }
}

/// What maintenance did.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Maintained {
    expired: u64,
    events: u64,
    upgraded: bool,
}

impl From<Reclaimed> for Maintained {
    fn from(it: Reclaimed) -> Self {
        Self {
            expired: it.expired,
            events: it.events,
            upgraded: it.upgraded,
        }
    }
}

impl From<Maintained> for Reclaimed {
    fn from(it: Maintained) -> Self {
        let mut reclaimed = Self::default();
        (reclaimed.expired, reclaimed.events) = (it.expired, it.events);
        reclaimed.upgraded = it.upgraded;
        reclaimed
    }
}

/// The order to remove a bucket.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Destroy {
    /// It must be true.
    pub yes: bool,
}

/// One bucket.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BucketName {
    bucket: String,
}

impl From<&Bucket> for BucketName {
    fn from(bucket: &Bucket) -> Self {
        let bucket = bucket.to_string();
        Self { bucket }
    }
}

/// The buckets that a token can read.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Buckets {
    /// In byte order.
    pub items: Vec<BucketName>,
}

impl Buckets {
    /// The names.
    pub fn parse(self) -> Result<Vec<Bucket>> {
        self.items.iter().map(|it| it.bucket.parse()).collect()
    }
}
