//! The end of a stream's description, which says that the stream is ours and in which format.

use kv_core::{Error, ErrorKind, HistoryLimits, Result, StoreId};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(crate) const FORMAT: u32 = 2;
/// Messages per key in our streams: in effect no limit, so that no event is overwritten.
pub(crate) const DEEP_HISTORY: i64 = 1 << 30;
const START: &str = "kv-nats format=";

/// What a description says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Description {
    /// Nothing: another tool created the stream.
    Unlabelled,
    /// Another tool created it, and programs that know only format 1 must stay out.
    Converted(StoreId),
    Ours(Label),
}

/// Marks a stream that is ours to compact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) format: u32,
    pub(crate) id: StoreId,
    pub(crate) history: HistoryLimits,
    /// Whether another tool created the stream.
    pub(crate) adopted: bool,
    /// Only the scopes' stream has one.
    pub(crate) birth: Option<Birth>,
    /// When overdue entries were removed without events, in microseconds, until watches are told.
    pub(crate) lapse: Option<u64>,
}

/// How the scopes' stream began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Birth {
    /// The bucket's id. It is the epoch of this stream's positions, so that a watch can begin
    /// before the stream does.
    pub(crate) bucket: StoreId,
    /// The stream's first sequence.
    pub(crate) first: u64,
    /// The first run of its server in which a lock can have been granted, or zero until that is known.
    pub(crate) boot: u64,
    /// Whether it starts with the scopes of a bucket in format 1.
    pub(crate) inherits: bool,
}

impl Description {
    pub(crate) fn parse(description: &str) -> Result<Self> {
        let Some((_, text)) = description.split_once(START) else {
            return Ok(Self::Unlabelled);
        };
        let mut words = text.split_whitespace();
        let format: Option<u32> = words.next().and_then(|word| word.parse().ok());
        if let Some(newer) = format.filter(|format| *format > FORMAT) {
            let message = format!(
                "the bucket has format {newer}, and this version reads up to format {FORMAT}: \
                 upgrade this program"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let fields = words.filter_map(|word| word.split_once('=')).collect();
        let parsed = format.and_then(|format| Self::of_fields(format, &fields));
        parsed.ok_or_else(|| {
            let message = "the kv-nats label in the stream's description is damaged";
            Error::new(ErrorKind::Corrupt, message)
        })
    }

    fn of_fields(format: u32, fields: &BTreeMap<&str, &str>) -> Option<Self> {
        let number = |name| fields.get(name)?.parse().ok();
        let id = fields.get("id")?.parse().ok()?;
        if fields.contains_key("foreign") {
            return Some(Self::Converted(id));
        }
        let birth = match fields.get("bucket") {
            None => None,
            Some(bucket) => Some(Birth {
                bucket: bucket.parse().ok()?,
                first: number("first").filter(|first| *first > 0)?,
                boot: number("boot")?,
                inherits: fields.get("inherits")?.parse().ok()?,
            }),
        };
        Some(Self::Ours(Label {
            format,
            id,
            history: HistoryLimits::new(number("events")?, number("bytes")?),
            adopted: fields.contains_key("adopted"),
            lapse: number("lapse"),
            birth,
        }))
    }
}

impl Label {
    /// The label of a stream that we are about to create.
    pub(crate) fn new(history: HistoryLimits, birth: Option<Birth>) -> Self {
        Self {
            format: FORMAT,
            id: StoreId::random(),
            history,
            adopted: false,
            lapse: None,
            birth,
        }
    }

    /// Makes a stream's configuration ours.
    pub(crate) fn apply_to(self, config: &mut Value) {
        let (events, bytes) = (self.history.events(), self.history.bytes());
        let mut text = format!(
            "{} id={} events={events} bytes={bytes}",
            self.format, self.id
        );
        if self.adopted {
            text += " adopted=true";
        }
        if let Some(lapse) = self.lapse {
            text += &format!(" lapse={lapse}");
        }
        if let Some(it) = self.birth {
            let (bucket, first, boot, inherits) = (it.bucket, it.first, it.boot, it.inherits);
            text += &format!(" bucket={bucket} first={first} boot={boot} inherits={inherits}");
        }
        describe(config, &text);
        config["max_msgs_per_subject"] = DEEP_HISTORY.into();
    }

    /// The configuration of a new stream.
    pub(crate) fn new_config(self, name: &str, prefix: &str, replicas: u8) -> Value {
        let mut config = json!({
            "name": name,
            "subjects": [format!("{prefix}>")],
            "storage": "file",
            "num_replicas": replicas,
            "discard": "new",
            "allow_direct": true,
            "allow_atomic": true,
            "allow_rollup_hdrs": true,
            "duplicate_window": crate::facts::ID_WINDOW_NANOS,
        });
        self.apply_to(&mut config);
        config
    }
}

/// Makes another tool's bucket [`Description::Converted`].
pub(crate) fn mark_converted(config: &mut Value, id: StoreId) {
    describe(config, &format!("{FORMAT} id={id} foreign=true"));
}

/// Keeps what the description said before its label.
fn describe(config: &mut Value, label: &str) {
    let description = config["description"].as_str().unwrap_or_default();
    let theirs = description.split(START).next().unwrap_or_default().trim();
    config["description"] = format!("{theirs} {START}{label}").trim().into();
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(300))]

        #[test]
        fn a_label_comes_back_beside_any_description(text: String, id: u64, events: u64, bytes: u64) {
            let birth = Birth { bucket: StoreId::new(bytes), first: events.max(1), boot: id, inherits: id % 5 == 0 };
            let label = Label::new(HistoryLimits::new(events, bytes), (id % 3 == 0).then_some(birth));
            let label = Label { id: StoreId::new(id), adopted: id % 2 == 0, ..label };
            let mut config = json!({"description": text});
            mark_converted(&mut config, label.id);
            let parse = |config: &Value| Description::parse(config["description"].as_str().unwrap());
            prop_assert_eq!(parse(&config).unwrap(), Description::Converted(label.id));
            label.apply_to(&mut config);
            prop_assert!(config["description"].as_str().unwrap().starts_with(text.trim()));
            prop_assert_eq!(parse(&config).unwrap(), Description::Ours(label));
        }

        #[test]
        fn a_damaged_label_is_an_error(rest in "[012x]? ?(id=[0-9z]* |events=-?[0-9]* ){0,3}") {
            let damaged = Description::parse(&format!("{START}{rest}"));
            prop_assert_eq!(damaged.unwrap_err().kind(), ErrorKind::Corrupt);
        }
    }
}
