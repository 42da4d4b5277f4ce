//! Creating a stream whose sequences start high, so that revisions and fencing tokens go on rising
//! after a wipe, or a move from another store.

use crate::facts::{check_replication, parse_version};
use crate::jetstream::{Attempt, Fault, Stream, StreamInfo};
use crate::label::Label;
use crate::link::pause;
use crate::shard::Shard;
use kv_core::Timestamp;
use std::time::SystemTime;
use tokio::time::Instant;

/// The first sequence of a stream that is created now. A server tells its time only of a stream
/// that exists, so this is the client's.
pub(crate) fn first_sequence() -> u64 {
    Timestamp::from(SystemTime::now()).as_micros()
}

/// Creates the stream, unless someone else is first. Call [`finish`] before writing to it.
pub(crate) async fn create(
    stream: &Stream,
    label: Label,
    replicas: u8,
    until: Instant,
) -> Attempt<StreamInfo> {
    check_replication(replicas, parse_version(&stream.link.server_version()))?;
    let mut config = label.new_config(&stream.name, &stream.prefix, replicas);
    config["first_seq"] = (label.birth.map_or_else(first_sequence, |it| it.first)).into();
    let mut attempt = 3;
    loop {
        let created = stream.create(&config, until).await;
        // Whoever loses a race to create it gets one of several errors, and may not see it at once.
        match stream.info(until).await {
            Err(Fault::NoBucket) if created.is_ok() && pause(attempt, until).await => attempt += 1,
            Err(fault) => return Err(created.err().unwrap_or(fault)),
            info => return info,
        }
    }
}

/// Works around what older servers make of `first_seq`. Its creator may have been killed, so
/// whoever opens a stream does this, and most often finds it done.
pub(crate) async fn finish(shard: &Shard, until: Instant) -> Attempt<()> {
    let facts = shard.facts();
    let Some(label) = facts.label.filter(|_| shard.settings.may_configure()) else {
        return Ok(());
    };
    // While the setting is there, 2.10 and early 2.11 empty the stream when they restart.
    if facts.config.first_seq > 0 && facts.server < [2, 12, 0] {
        let forget = |_: &_, config: &mut serde_json::Value| config["first_seq"] = 0.into();
        shard.reconfigure(until, forget).await?;
    }
    // 2.9 ignores it. A purge does the same, but only in a stream that no stock client writes to.
    if let Some(birth) = label.birth.filter(|birth| shard.newest() + 1 < birth.first) {
        shard.stream.purge(None, birth.first, until).await?;
        shard.refresh(until).await?;
    }
    Ok(())
}
