//! Takes over a bucket that another tool created.

use super::Ledger;
use crate::bucket::Bucket;
use crate::facts::Label;
use crate::jetstream::Attempt;
use kv_core::{Error, ErrorKind};

/// The ledger and our headers must fit in a message.
const LEAST_MESSAGE_BYTES: i64 = 512;

/// Deepens the bucket's history and marks it as ours to compact. It is false if it already was.
pub(super) async fn take_over(bucket: &Bucket) -> Attempt<bool> {
    let (facts, _) = bucket.refresh(bucket.deadline()).await?;
    if facts.label.is_some() && facts.is_deep() {
        return Ok(false);
    }
    let obstacle = if facts.max_age().is_some() {
        Some("max_age, which its entries may rely on")
    } else if facts.evicts() {
        Some("size limit, at which it discards the oldest entries")
    } else if (1..LEAST_MESSAGE_BYTES).contains(&facts.config.max_msg_size) {
        Some("max_value_size, which leaves no room for bookkeeping")
    } else {
        None
    };
    if let Some(obstacle) = obstacle {
        let message = format!("the bucket was not upgraded: first remove its {obstacle}");
        return Err(Error::new(ErrorKind::Unsupported, message).into());
    }
    let history = bucket.wanted_history.or(facts.label.map(|it| it.history));
    let label = Label {
        id: facts.id,
        history: history.unwrap_or_default(),
        adopted: true,
    };
    let info = bucket.relabel(label, bucket.deadline()).await?;
    // What came before has gaps, and old values are missing from it.
    loop {
        let mut ledger = Ledger::read(bucket, bucket.deadline()).await?;
        ledger.horizon = ledger.horizon.max(info.state.last_seq);
        if ledger.write(bucket, bucket.deadline()).await? {
            return Ok(true);
        }
    }
}
