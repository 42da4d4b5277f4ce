use super::fields::LARGEST_NUMBER;
use super::{Fields, damaged};
use kv_core::backend::Position;
use kv_core::limits::MAX_SHARDS;
use kv_core::{Error, ErrorKind, HistoryLimits, Result, StoreId, Timestamp};

/// The version of the stored layout.
pub(crate) const VERSION: u8 = 1;
/// The field of the data hash that holds the [`State`]. No address starts with `!`.
pub(crate) const STATE_FIELD: &str = "!state";

/// What a shard stores about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) shards: usize,
    pub(crate) history: HistoryLimits,
    /// The position after the newest event, with the shard's epoch.
    pub(crate) head: Position,
    /// No entry's deadline is before this.
    pub(crate) due: Option<Timestamp>,
}

impl State {
    pub(crate) fn read(stored: &[u8]) -> Result<Self> {
        let mut fields = Fields(stored);
        match fields.byte() {
            Some(VERSION) => Self::read_fields(fields),
            Some(newer @ 2..) => {
                let message = format!(
                    "the bucket has format version {newer}, and this release knows only version \
                     {VERSION}: upgrade this program"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => None,
        }
        .ok_or_else(|| damaged("the bucket's state"))
    }

    fn read_fields(mut fields: Fields<'_>) -> Option<Self> {
        let epoch = StoreId::new(u64::from_le_bytes(fields.array()?));
        let shards = usize::from(fields.short()?);
        let history = HistoryLimits::new(fields.double()? as u64, fields.double()? as u64);
        let head = Position::new(epoch, fields.number()?, fields.byte()?);
        let due = fields.due()?;
        let _open_segment = (fields.number()?, fields.number()?);
        let sound = (1..=MAX_SHARDS).contains(&shards) && head.sequence() < LARGEST_NUMBER;
        (sound && fields.0.is_empty()).then_some(Self {
            shards,
            history,
            head,
            due,
        })
    }

    /// What `open.lua` needs to create a shard, under a new epoch.
    ///
    /// It is text because a server that lacks scripts, such as a sentinel, echoes the arguments in
    /// its error, and the driver drops the connection if that is not UTF-8.
    pub(crate) fn seed(shards: usize, history: HistoryLimits) -> [u64; 5] {
        let epoch = StoreId::random().get();
        let (low, high) = (epoch & 0xFFFF_FFFF, epoch >> 32);
        [low, high, shards as u64, history.events(), history.bytes()]
    }
}
