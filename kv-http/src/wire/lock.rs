use super::{Integer, Numbers};
use kv_lock::Check;
use serde::Serialize;

/// What came of an attempt to take a lock.
#[derive(Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum LockCheck {
    /// The lock was free, and is now the caller's.
    Idle {
        /// What renews and releases it. It is null in test mode.
        lease: Option<String>,
        /// The fencing token. It is null in test mode.
        token: Option<Integer>,
    },
    /// Someone else holds the lock, or is next.
    Running {
        /// Their label.
        owner: String,
        /// When they took or last renewed it.
        last_update: String,
        /// When it expires unless they renew it.
        expires_at: String,
        /// When they took it, if that is known.
        since: Option<String>,
        /// Why a lock that looks free may still have a holder, if that is the case.
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
}

impl LockCheck {
    /// The result of a check.
    pub fn new(check: &Check, numbers: Numbers) -> Self {
        match check {
            Check::Idle(idle) => Self::Idle {
                lease: idle.lease().map(ToString::to_string),
                token: idle.token().map(|token| numbers.of(token.get())),
            },
            Check::Running(holder) => Self::Running {
                owner: holder.owner().to_owned(),
                last_update: holder.last_update().to_string(),
                expires_at: holder.expires_at().to_string(),
                since: holder.since().map(|it| it.to_string()),
                reason: holder.disruption().map(|cause| cause.to_string()),
            },
        }
    }
}
