use super::fields::LARGEST_NUMBER;
use super::{Fields, damaged};
use kv_core::backend::Position;
use kv_core::limits::MAX_SHARDS;
use kv_core::{Error, ErrorKind, HistoryLimits, Result, StoreId, Timestamp};

/// The version of the stored layout.
pub(crate) const VERSION: u8 = 2;
/// The field of the data hash that holds the [`State`]. No address starts with `!`.
pub(crate) const STATE_FIELD: &str = "!state";

/// What a shard stores about itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) version: u8,
    pub(crate) shards: usize,
    pub(crate) history: HistoryLimits,
    /// The position after the newest event, with the shard's epoch.
    pub(crate) head: Position,
    /// No entry's deadline is before this.
    pub(crate) due: Option<Timestamp>,
    /// The highest revision, which may have had no event.
    pub(crate) issued: u64,
    /// It changes with the lineage.
    pub(crate) mark: u64,
}

impl State {
    pub(crate) fn read(stored: &[u8]) -> Result<Self> {
        let mut fields = Fields(stored);
        match fields.byte() {
            Some(version @ 1..=VERSION) => Self::read_fields(version, fields),
            Some(newer @ 1..) => {
                let message = format!(
                    "the bucket has format version {newer}, and this release knows none after \
                     {VERSION}: upgrade this program"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => None,
        }
        .ok_or_else(|| damaged("the bucket's state"))
    }

    fn read_fields(version: u8, mut fields: Fields<'_>) -> Option<Self> {
        let epoch = StoreId::new(u64::from_le_bytes(fields.array()?));
        let shards = usize::from(fields.short()?);
        let history = HistoryLimits::new(fields.double()? as u64, fields.double()? as u64);
        let head = Position::new(epoch, fields.number()?, fields.byte()?.into());
        let due = fields.due()?;
        let _open_segment = (fields.number()?, fields.number()?);
        let (mut issued, mut mark) = (head.sequence(), 0);
        if version > 1 {
            (issued, mark) = (fields.number()?, fields.number()?);
            let (_largest_record, _trimmed) = (fields.number()?, fields.number()?);
        }
        let sound = (1..=MAX_SHARDS).contains(&shards)
            && (head.sequence()..LARGEST_NUMBER).contains(&issued);
        (sound && fields.0.is_empty()).then_some(Self {
            version,
            shards,
            history,
            head,
            due,
            issued,
            mark,
        })
    }
}
