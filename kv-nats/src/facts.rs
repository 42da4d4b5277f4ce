//! What a stream's settings mean for us, and the settings of the streams that we create.

use crate::jetstream::{Route, StreamInfo, unreadable};
use kv_core::{Error, ErrorKind, HistoryLimits, Result, StoreId};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

pub(crate) const FORMAT: u32 = 1;
/// Messages per key in our buckets: in effect no limit, so that no event is overwritten.
const DEEP_HISTORY: i64 = 1 << 30;
const LABEL_START: &str = "kv-nats format=";

type Version = [u32; 3];
/// Before this, a replicated stream can acknowledge two swaps of the same revision.
const SOUND_REPLICATION: Version = [2, 9, 21];

/// Ends the description of a stream that is ours to compact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) id: StoreId,
    pub(crate) history: HistoryLimits,
    /// Whether another tool created the stream.
    pub(crate) adopted: bool,
}

impl Label {
    fn parse(description: &str) -> Result<Option<Self>> {
        let Some((_, text)) = description.split_once(LABEL_START) else {
            return Ok(None);
        };
        let mut words = text.split_whitespace();
        let format: Option<u32> = words.next().and_then(|word| word.parse().ok());
        if let Some(newer) = format.filter(|format| *format > FORMAT) {
            let message = format!(
                "the bucket has format {newer}, and this version reads format {FORMAT}: \
                 upgrade this program"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let fields: BTreeMap<_, _> = words.filter_map(|word| word.split_once('=')).collect();
        let number = |name| fields.get(name)?.parse().ok();
        let label = format.and_then(|_| {
            Some(Self {
                id: fields.get("id")?.parse().ok()?,
                history: HistoryLimits::new(number("events")?, number("bytes")?),
                adopted: fields.contains_key("adopted"),
            })
        });
        label.map(Some).ok_or_else(|| {
            let message = "the kv-nats label in the stream's description is damaged";
            Error::new(ErrorKind::Corrupt, message)
        })
    }

    /// Makes a stream's configuration ours, keeping what its description said before.
    pub(crate) fn apply_to(self, config: &mut Value) {
        let description = config["description"].as_str().unwrap_or_default();
        let theirs = description.split(LABEL_START).next().unwrap_or_default();
        let (id, events, bytes) = (self.id, self.history.events(), self.history.bytes());
        let ours = format!("{LABEL_START}{FORMAT} id={id} events={events} bytes={bytes}");
        let origin = if self.adopted { " adopted=true" } else { "" };
        config["description"] = format!("{} {ours}{origin}", theirs.trim()).trim().into();
        config["max_msgs_per_subject"] = DEEP_HISTORY.into();
    }

    /// The configuration of a new bucket.
    pub(crate) fn new_config(self, name: &str, prefix: &str, replicas: u8) -> Value {
        let mut config = json!({
            "name": name,
            "subjects": [format!("{prefix}>")],
            "storage": "file",
            "num_replicas": replicas,
            "discard": "new",
            "allow_direct": true,
            "allow_rollup_hdrs": true,
        });
        self.apply_to(&mut config);
        config
    }
}

/// The settings that matter to us. A limit that is not positive is no limit.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    description: String,
    subjects: Vec<String>,
    retention: String,
    discard: String,
    allow_direct: bool,
    max_age: u64,
    max_msgs: i64,
    metadata: BTreeMap<String, String>,
    pub(crate) storage: String,
    pub(crate) num_replicas: u8,
    pub(crate) max_msgs_per_subject: i64,
    pub(crate) max_msg_size: i64,
    pub(crate) max_bytes: i64,
    deny_delete: bool,
}

/// A bucket as last seen.
#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub(crate) id: StoreId,
    /// `None` in a foreign bucket.
    pub(crate) label: Option<Label>,
    pub(crate) config: Config,
    pub(crate) route: Route,
    pub(crate) clustered: bool,
    /// The version of the server that holds the stream, as far as it can be told.
    pub(crate) server: Version,
}

impl Facts {
    pub(crate) fn new(info: &StreamInfo, prefix: &str, connected_version: &str) -> Result<Self> {
        let config = Config::deserialize(&info.config).map_err(|_| unreadable("settings"))?;
        let label = Label::parse(&config.description)?;
        if !config.subjects.contains(&format!("{prefix}>")) || config.retention != "limits" {
            let message = "the bucket's stream is a mirror, or not a key-value bucket at all";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // The server that we are connected to may be a leaf of the one that holds the stream.
        let connected = parse_version(connected_version);
        let server = match (config.metadata.get("_nats.ver"), info.ts) {
            (Some(version), _) => parse_version(version),
            (None, Some(_)) => connected.clamp([2, 10, 0], [2, 10, u32::MAX]),
            (None, None) => connected.min([2, 9, u32::MAX]),
        };
        check_replication(config.num_replicas, server)?;
        let one_copy = config.num_replicas <= 1 && info.alternates.is_empty();
        Ok(Self {
            id: label.map_or(StoreId::new(info.created.as_micros()), |label| label.id),
            label,
            route: match config.allow_direct && one_copy {
                true => Route::Direct,
                false => Route::Leader,
            },
            clustered: info.is_clustered(),
            server,
            config,
        })
    }

    /// The age at which the server removes any message.
    pub(crate) fn max_age(&self) -> Option<Duration> {
        (self.config.max_age > 0).then(|| Duration::from_nanos(self.config.max_age))
    }

    /// Whether the server makes room by removing the oldest messages, live or not.
    ///
    /// NATS 2.9 is meant to refuse the write, but leaves part of a message's size out of that check.
    pub(crate) fn evicts(&self) -> bool {
        let (by_size, by_count) = (self.config.max_bytes > 0, self.config.max_msgs > 0);
        (self.config.discard == "old" && (by_size || by_count))
            || (by_size && self.server < [2, 10, 0])
    }

    /// Whether a key's new messages push out its old ones.
    pub(crate) fn is_capped(&self) -> bool {
        (1..DEEP_HISTORY).contains(&self.config.max_msgs_per_subject)
    }

    /// Whether a key keeps every message until someone removes it.
    pub(crate) fn is_deep(&self) -> bool {
        !self.is_capped() && self.max_age().is_none() && !self.evicts()
    }

    /// Whether this is a bucket of our own making, whose entries compaction may copy forward.
    pub(crate) fn is_native(&self) -> bool {
        self.is_deep() && self.label.is_some_and(|label| !label.adopted)
    }

    /// Whether a dead key's last marker can go from the middle of the stream.
    ///
    /// A crash can bring back its value, without the marker, if the server did not record the
    /// value's removal. Only NATS 2.9 records every purge, and not where history was ever capped.
    pub(crate) fn can_drop_markers(&self) -> bool {
        self.is_native() && self.server < [2, 10, 0]
    }

    /// Whether many keys can be read in one request. Where history is capped, a key that is
    /// overwritten meanwhile could be left out.
    pub(crate) fn can_read_in_batches(&self) -> bool {
        self.route == Route::Direct && self.is_deep() && self.server >= [2, 15, 0]
    }

    /// Whether messages can be removed by sequence. NATS 2.9 forgets such removals in a crash,
    /// which markers that are dropped rule out.
    pub(crate) fn can_remove_singly(&self) -> bool {
        !self.config.deny_delete && self.server >= [2, 10, 0]
    }
}

pub(crate) fn parse_version(text: &str) -> Version {
    let mut numbers = text.trim_start_matches('v').split(['.', '-']);
    [(); 3].map(|()| numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0))
}

pub(crate) fn check_replication(replicas: u8, server: Version) -> Result<()> {
    if replicas <= 1 || server >= SOUND_REPLICATION {
        return Ok(());
    }
    let [major, minor, patch] = server;
    let message = format!(
        "NATS {major}.{minor}.{patch} loses compare-and-swap writes to replicated buckets: \
         upgrade it to 2.9.21 or later, or use one replica"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn a_label_comes_back_beside_any_description(text: String, id: u64, events: u64, bytes: u64) {
            let label = Label { id: StoreId::new(id), history: HistoryLimits::new(events, bytes), adopted: id % 2 == 0 };
            let mut config = json!({"description": text});
            label.apply_to(&mut config);
            label.apply_to(&mut config);
            let description = config["description"].as_str().unwrap();
            prop_assert!(description.starts_with(text.trim()));
            prop_assert_eq!(Label::parse(description).unwrap(), Some(label));
        }

        #[test]
        fn a_damaged_label_is_an_error(rest in "[01x]? ?(id=[0-9z]* |events=-?[0-9]* ){0,3}") {
            let damaged = Label::parse(&format!("{LABEL_START}{rest}"));
            prop_assert_eq!(damaged.unwrap_err().kind(), ErrorKind::Corrupt);
        }
    }
}
