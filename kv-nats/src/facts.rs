//! What a stream's settings mean for us.

use crate::jetstream::{Route, Stream, StreamInfo, StreamState, unreadable};
use crate::label::{Birth, DEEP_HISTORY, Description, FORMAT, Label};
use async_nats::ServerInfo;
use kv_core::{Error, ErrorKind, Result, StoreId, Timestamp};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::time::Duration;

type Version = [u32; 3];
/// Before this, a replicated stream can acknowledge two swaps of the same revision.
const SOUND_REPLICATION: Version = [2, 9, 21];
/// The server keeps each message's id in memory for this long. A chain needs only the last one.
pub(crate) const ID_WINDOW_NANOS: u64 = 1_000_000_000;

/// The settings that matter to us. A limit that is not positive is no limit.
#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default)]
pub(crate) struct Config {
    description: String,
    subjects: Vec<String>,
    retention: String,
    discard: String,
    pub(crate) allow_direct: bool,
    pub(crate) allow_atomic: bool,
    max_age: u64,
    duplicate_window: u64,
    max_msgs: i64,
    metadata: BTreeMap<String, String>,
    pub(crate) storage: String,
    pub(crate) num_replicas: u8,
    pub(crate) max_msgs_per_subject: i64,
    pub(crate) max_msg_size: i64,
    pub(crate) max_bytes: i64,
    pub(crate) first_seq: u64,
    subject_delete_marker_ttl: u64,
    deny_delete: bool,
}

/// A stream as last seen.
#[derive(Debug, Clone)]
pub(crate) struct Facts {
    pub(crate) id: StoreId,
    created: Timestamp,
    /// `None` in another tool's bucket, unless that was converted.
    pub(crate) format: Option<u32>,
    /// `None` in another tool's bucket.
    pub(crate) label: Option<Label>,
    pub(crate) config: Config,
    pub(crate) route: Route,
    pub(crate) clustered: bool,
    /// The version of the server that holds the stream, as far as it can be told.
    pub(crate) server: Version,
    /// Tells apart the runs of the server that holds an unreplicated stream, if they can be told.
    pub(crate) boot: Option<u64>,
    /// Whether no leaf's link lies on the way, which a reply past `max_payload` would break.
    pub(crate) is_near: bool,
    pub(crate) state: StreamState,
}

impl Facts {
    pub(crate) fn new(info: &StreamInfo, stream: &Stream) -> Result<Self> {
        let config = Config::deserialize(&info.config).map_err(|_| unreadable("settings"))?;
        let (id, format, label) = match Description::parse(&config.description)? {
            Description::Unlabelled => (StoreId::new(info.created.as_micros()), None, None),
            Description::Converted(id) => (id, Some(FORMAT), None),
            Description::Ours(label) => (label.id, Some(label.format), Some(label)),
        };
        let prefix = &stream.prefix;
        if !config.subjects.contains(&format!("{prefix}>")) || config.retention != "limits" {
            let message = "the bucket's stream is a mirror, or not a key-value bucket at all";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        // The server that we are connected to may be a leaf of the one that holds the stream.
        let greeting = stream.link.current().client.server_info();
        let connected = parse_version(&greeting.version);
        let server = match (config.metadata.get("_nats.ver"), info.ts) {
            (Some(version), _) => parse_version(version),
            (None, Some(_)) => connected.clamp([2, 10, 0], [2, 10, u32::MAX]),
            (None, None) => connected.min([2, 9, u32::MAX]),
        };
        check_replication(config.num_replicas, server)?;
        let one_copy = config.num_replicas <= 1 && info.alternates.is_empty();
        Ok(Self {
            id,
            created: info.created,
            format,
            label,
            route: match config.allow_direct && one_copy {
                true => Route::Direct,
                false => Route::Leader,
            },
            clustered: info.is_clustered(),
            server,
            boot: boot_of(&greeting, info, stream).filter(|_| config.num_replicas <= 1),
            is_near: is_on(&greeting, info, stream) || info.is_in(greeting.cluster.as_deref()),
            state: info.state.clone(),
            config,
        })
    }

    /// Whether this is the stream that was seen `before`, and not a new one of its name.
    ///
    /// Another tool may rewrite the description. And before 2.11, a restart moves the time of
    /// creation to that of the last update.
    pub(crate) fn continues(&self, before: &Self) -> bool {
        let is_older = self.state.first_time().is_some_and(|it| it < self.created);
        self.id == before.id || self.created == before.created || is_older
    }

    pub(crate) fn birth(&self) -> Option<Birth> {
        self.label?.birth
    }

    /// The epoch of positions in this stream.
    pub(crate) fn epoch(&self) -> StoreId {
        self.birth().map_or(self.id, |birth| birth.bucket)
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.config.num_replicas > 1
    }

    /// Whether a write that fails is refused without a word to the replicas, so that only one which
    /// is stored can prove who leads.
    pub(crate) fn stores_barriers(&self) -> bool {
        self.server >= [2, 11, 0]
    }

    /// Whether the server has atomic batches, and the fixes for their checks and their recovery.
    pub(crate) fn has_sound_batches(&self) -> bool {
        self.server >= [2, 14, 4] || ([2, 12, 14]..[2, 13, 0]).contains(&self.server)
    }

    /// The age at which the server removes any message.
    pub(crate) fn max_age(&self) -> Option<Duration> {
        (self.config.max_age > 0).then(|| Duration::from_nanos(self.config.max_age))
    }

    /// Whether a message may be given the server's own TTL. With deeper history an older value
    /// would come back, and without the server's marker a watch would miss the end.
    pub(crate) fn expires_messages(&self) -> bool {
        self.config.subject_delete_marker_ttl > 0 && self.config.max_msgs_per_subject == 1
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

    /// Whether a message goes by itself only once its key has newer ones.
    pub(crate) fn keeps_only_latest(&self) -> bool {
        self.is_capped() && self.max_age().is_none() && !self.evicts()
    }

    /// Whether a key keeps every message until someone removes it.
    pub(crate) fn is_deep(&self) -> bool {
        !self.is_capped() && self.max_age().is_none() && !self.evicts()
    }

    /// Whether this is a bucket of our own making, from which the server never removed a message.
    pub(crate) fn is_native(&self) -> bool {
        self.is_deep() && self.label.is_some_and(|label| !label.adopted)
    }

    /// Whether a swap may be sent before the answer to the one that it follows. That is not tried
    /// with a cluster, nor with NATS 2.11 to 2.14, and the ids must not count against a size limit.
    pub(crate) fn takes_chains(&self) -> bool {
        self.is_native()
            && !self.clustered
            && !self.is_replicated()
            && !([2, 11, 0]..[2, 15, 0]).contains(&self.server)
            && (1..=ID_WINDOW_NANOS).contains(&self.config.duplicate_window)
            && self.config.max_msg_size <= 0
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
        self.config.allow_direct && self.is_deep() && self.server >= [2, 15, 0]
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
         upgrade it to 2.9.21 or later, or use one replica, with replicas=1 in the URL"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Whether the stream's server is the one that we are connected to.
fn is_on(connected: &ServerInfo, info: &StreamInfo, stream: &Stream) -> bool {
    match info.leader() {
        Some(leader) => leader == connected.server_name,
        // NATS 2.9 names no leader outside a cluster.
        None => {
            connected.jetstream && (stream.domain.is_none() || stream.domain == connected.domain)
        }
    }
}

/// A server makes up an id whenever it starts, which is also its name unless it was given one.
fn boot_of(connected: &ServerInfo, info: &StreamInfo, stream: &Stream) -> Option<u64> {
    let is_id = |name: &&str| name.len() == 56 && name.starts_with('N');
    let id = match is_on(connected, info, stream) {
        true => &connected.server_id,
        false => info.leader().filter(is_id)?,
    };
    let fold = |sum: u64, byte| sum.wrapping_mul(33).wrapping_add(u64::from(byte));
    Some(id.bytes().fold(0, fold))
}
