//! Creating a stream whose sequences start high, so that revisions and fencing tokens go on rising
//! after a wipe, or a move from another store.

use crate::facts::{Facts, check_replication, parse_version};
use crate::jetstream::{Attempt, Fault, Stream, StreamInfo};
use crate::label::Label;
use crate::link::pause;
use crate::settings::Shape;
use crate::shard::Shard;
use kv_core::{Error, ErrorKind, Timestamp};
use std::time::SystemTime;
use tokio::time::Instant;

/// On a cluster, so that no one server's loss costs a write.
const DEFAULT_REPLICAS: u8 = 3;

/// The first sequence of a stream that is created now. A server tells its time only of a stream
/// that exists, so this is the client's.
pub(crate) fn first_sequence() -> u64 {
    Timestamp::from(SystemTime::now()).as_micros()
}

/// Creates the stream, unless someone else is first. Call [`finish`] before writing to it.
pub(crate) async fn create(
    stream: &Stream,
    label: Label,
    shape: Shape,
    until: Instant,
) -> Attempt<StreamInfo> {
    let create = |replicas| create_with(stream, label, replicas, shape.max_bytes, until);
    let greeting = stream.link.current().client.server_info();
    // Through a leaf, only a try tells whether the hub is a cluster.
    let is_here = stream.domain.is_none() || stream.domain == greeting.domain;
    let is_alone = greeting.jetstream && greeting.cluster.is_none() && is_here;
    if let Some(replicas) = shape.replicas.or(is_alone.then_some(1)) {
        return create(replicas).await;
    }
    match create(DEFAULT_REPLICAS).await {
        Err(Fault::Refused(refusal)) if refusal.needs_a_cluster() => create(1).await,
        created => created.map_err(offer_fewer_replicas),
    }
}

fn offer_fewer_replicas(fault: Fault) -> Fault {
    if !matches!(&fault, Fault::Refused(refusal) if refusal.is_about_placement()) {
        return fault;
    }
    let message = format!(
        "a new stream on a cluster gets {DEFAULT_REPLICAS} replicas, unless the URL accepts fewer, \
         as with replicas=1: {}",
        Error::from(fault)
    );
    Error::new(ErrorKind::Unsupported, message).into()
}

/// Creates a bucket's second stream, with at least the replicas of its first. It holds the locks, so
/// it gets the default even beside a bucket that has fewer.
pub(crate) async fn create_beside(
    first: &Facts,
    stream: &Stream,
    label: Label,
    shape: Shape,
    until: Instant,
) -> Attempt<StreamInfo> {
    let create = async |replicas| {
        let create = |max_bytes| create_with(stream, label, replicas, max_bytes, until);
        let size = u64::try_from(first.config.max_bytes);
        match (create(shape.max_bytes).await, size) {
            (Err(Fault::Refused(it)), Ok(size @ 1..)) if it.needs_max_bytes() => {
                create(Some(size)).await
            }
            (created, _) => created,
        }
    };
    let least = shape.replicas.unwrap_or(1).max(first.config.num_replicas);
    let can_replicate =
        first.clustered && check_replication(DEFAULT_REPLICAS, first.server).is_ok();
    if can_replicate && shape.replicas.is_none() && least < DEFAULT_REPLICAS {
        match create(DEFAULT_REPLICAS).await {
            Err(Fault::Refused(it)) if it.needs_a_cluster() => {}
            created => return created.map_err(offer_fewer_replicas),
        }
    }
    create(least).await
}

async fn create_with(
    stream: &Stream,
    label: Label,
    replicas: u8,
    max_bytes: Option<u64>,
    until: Instant,
) -> Attempt<StreamInfo> {
    let server = parse_version(&stream.link.server_version());
    check_replication(replicas, server)?;
    let mut config = label.new_config(&stream.name, &stream.prefix, replicas);
    if let Some(max_bytes) = max_bytes {
        if server < [2, 10, 0] {
            let message = "at max_bytes, NATS 2.9 discards live entries: upgrade it, or set none";
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        config["max_bytes"] = max_bytes.into();
    }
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
