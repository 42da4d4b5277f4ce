use kv_core::StoreId;
use kv_core::backend::{self, Disruption};
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::time::Duration;

/// Something after which the store may have lost writes, or ended their TTLs early.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Disrupted {
    /// The same each time that one server reports it. Its age, which has crossed a network, does
    /// not tell it from a later one.
    pub(crate) id: String,
    cause: Cause,
    age_micros: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
enum Cause {
    Restart,
    Failover,
    Wipe,
    ClockStepMicros(u64),
}

impl From<Disruption> for Disrupted {
    fn from(disruption: Disruption) -> Self {
        static NAMES: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let sort = std::mem::discriminant(&disruption.cause);
        Self {
            id: StoreId::new(NAMES.hash_one((sort, disruption.at))).to_string(),
            cause: match disruption.cause {
                backend::Cause::Restart => Cause::Restart,
                backend::Cause::Failover => Cause::Failover,
                backend::Cause::Wipe => Cause::Wipe,
                backend::Cause::ClockStep(step) => Cause::ClockStepMicros(micros(step)),
            },
            age_micros: micros(disruption.at.elapsed()),
        }
    }
}

impl Disrupted {
    /// The disruption on this process's clock. The time in transit only makes it later.
    pub(crate) fn dated(&self) -> Disruption {
        let cause = match self.cause {
            Cause::Restart => backend::Cause::Restart,
            Cause::Failover => backend::Cause::Failover,
            Cause::Wipe => backend::Cause::Wipe,
            Cause::ClockStepMicros(step) => backend::Cause::ClockStep(Duration::from_micros(step)),
        };
        Disruption::new(cause, Duration::from_micros(self.age_micros))
    }
}
