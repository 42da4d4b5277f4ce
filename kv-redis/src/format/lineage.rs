use super::Fields;
use kv_core::Timestamp;
use kv_core::backend::Cause;
use std::time::Duration;

/// Which server a shard is on, and what may have cost it writes. `lua/lineage.lua` keeps it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Lineage {
    /// The server's replication id, which is new after a restart or a promotion.
    pub(crate) history: String,
    /// The highest revision that the shard had when its server last changed, at `changed_at`.
    pub(crate) kept: u64,
    pub(crate) changed_at: u64,
    /// New revisions are above this.
    pub(crate) floor: u64,
    /// When the clock last jumped forward, or zero.
    pub(crate) stepped_at: u64,
    pub(crate) mishaps: Vec<(Cause, Timestamp)>,
}

impl Lineage {
    pub(crate) fn read(stored: &[u8]) -> Option<Self> {
        let mut fields = Fields(stored);
        let history = String::from_utf8_lossy(fields.bytes(40)?).into_owned();
        let (_run, _is_synced, _born) = (fields.bytes(40)?, fields.byte()?, fields.number()?);
        let (kept, changed_at, floor) = (fields.number()?, fields.number()?, fields.number()?);
        let mut mishaps = Vec::new();
        for cause in [Cause::Restart, Cause::Failover, Cause::Wipe] {
            mishaps.push((cause, Timestamp::from_micros(fields.number()?)));
        }
        let (stepped_at, step) = (fields.number()?, Duration::from_micros(fields.number()?));
        mishaps.push((Cause::ClockStep(step), Timestamp::from_micros(stepped_at)));
        mishaps.retain(|(_, time)| time.as_micros() > 0);
        Some(Self {
            history,
            kept,
            changed_at,
            floor,
            stepped_at,
            mishaps,
        })
    }
}
