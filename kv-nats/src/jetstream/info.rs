//! A stream's settings and state.

use super::{Attempt, Fault, Lookup, Stream, unavailable};
use crate::link::pause;
use kv_core::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::time::Instant;

#[derive(Debug, Deserialize)]
pub(crate) struct StreamInfo {
    /// Kept whole, so that an update leaves alone the settings that we do not know.
    pub(crate) config: Value,
    pub(crate) created: Timestamp,
    pub(crate) state: StreamState,
    /// The server's time, from 2.10 on.
    pub(crate) ts: Option<Timestamp>,
    cluster: Option<Cluster>,
    #[serde(default)]
    pub(crate) alternates: Vec<IgnoredAny>,
    /// How many subjects match the filter.
    #[serde(default)]
    pub(crate) total: usize,
}

impl StreamInfo {
    pub(crate) fn is_clustered(&self) -> bool {
        self.cluster.as_ref().is_some_and(|it| it.name.is_some())
    }

    pub(crate) fn is_in(&self, cluster: Option<&str>) -> bool {
        cluster.is_some() && cluster == self.cluster.as_ref().and_then(|it| it.name.as_deref())
    }

    /// How long ago the leader last heard from enough replicas to make a majority.
    pub(crate) fn since_majority(&self) -> Option<Duration> {
        let others = &self.cluster.as_ref()?.replicas;
        let mut heard = Vec::from_iter(others.iter().map(|it| it.active).filter(|it| *it > 0));
        heard.sort_unstable();
        let needed = others.len().div_ceil(2).checked_sub(1)?;
        heard.get(needed).copied().map(Duration::from_nanos)
    }

    /// The name of the server that leads the stream.
    pub(crate) fn leader(&self) -> Option<&str> {
        self.cluster.as_ref()?.leader.as_deref()
    }
}

#[derive(Debug, Deserialize)]
struct Cluster {
    name: Option<String>,
    leader: Option<String>,
    /// The others, as the leader knows them.
    #[serde(default)]
    replicas: Vec<Replica>,
}

#[derive(Debug, Deserialize)]
struct Replica {
    /// Nanoseconds since the leader heard from it, or 0 if it never has.
    #[serde(default)]
    active: u64,
}

#[derive(Debug, Default, Clone, Deserialize)]
pub(crate) struct StreamState {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    pub(crate) first_seq: u64,
    pub(crate) last_seq: u64,
    /// Where there is no such message, these are any date.
    #[serde(default)]
    first_ts: String,
    #[serde(default)]
    last_ts: String,
    #[serde(default)]
    pub(crate) num_subjects: u64,
    /// How many messages each matching subject has.
    #[serde(default)]
    pub(crate) subjects: BTreeMap<String, u64>,
}

impl StreamState {
    pub(crate) fn first_time(&self) -> Option<Timestamp> {
        self.first_ts.parse().ok().filter(|_| self.messages > 0)
    }

    pub(crate) fn last_time(&self) -> Option<Timestamp> {
        self.last_ts.parse().ok().filter(|_| self.messages > 0)
    }
}

impl Stream {
    pub(crate) async fn info(&self, until: Instant) -> Attempt<StreamInfo> {
        self.info_with(&json!({}), until).await
    }

    /// The info with one page, in order, of the subjects that match `filter`.
    pub(crate) async fn subjects(
        &self,
        filter: &str,
        offset: usize,
        until: Instant,
    ) -> Attempt<StreamInfo> {
        let filter = [&self.prefix, filter].concat();
        let request = json!({"subjects_filter": filter, "offset": offset});
        self.info_with(&request, until).await
    }

    /// The info with the number of subjects that match `filter`, and none of them.
    pub(crate) async fn count_subjects(&self, filter: &str, until: Instant) -> Attempt<StreamInfo> {
        self.subjects(filter, i32::MAX as usize, until).await
    }

    async fn info_with(&self, request: &Value, until: Instant) -> Attempt<StreamInfo> {
        for attempt in 4.. {
            let info: StreamInfo = match self.call("STREAM.INFO", request, until).await {
                Err(Fault::NoBucket) if self.is_assigned(until).await? => {
                    match pause(attempt, until).await {
                        true => continue,
                        false => break,
                    }
                }
                info => info?,
            };
            let stands_alone = !info.is_clustered() && self.domain.is_none();
            self.stands_alone.store(stands_alone, Ordering::Relaxed);
            let has_replicas = info.config["num_replicas"].as_u64() > Some(1);
            self.has_replicas.store(has_replicas, Ordering::Relaxed);
            // Without a leader, any replica answers with what it has.
            if info.cluster.as_ref().is_none_or(|it| it.leader.is_some()) {
                return Ok(info);
            } else if !pause(attempt, until).await {
                break;
            }
        }
        Err(unavailable("the bucket's stream has no leader").into())
    }

    /// A server that has lost its disk can deny a stream that it has yet to restore. Only leaders
    /// answer a read.
    async fn is_assigned(&self, until: Instant) -> Attempt<bool> {
        let greeting = self.link.current().client.server_info();
        if greeting.jetstream && greeting.cluster.is_none() && self.domain.is_none() {
            return Ok(false);
        }
        match self.read_from_leader(Lookup::At(1), until).await {
            Err(fault) if fault.is_temporary() => Err(fault),
            read => Ok(read.is_ok()),
        }
    }
}
