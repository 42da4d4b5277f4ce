//! Positions in a stream.
//!
//! A server that loses messages gives their sequences to others. So the step of the position after
//! a message is a checksum of its time, by which a cursor from the lost branch is known.

use crate::jetstream::{Attempt, Lookup, StreamState};
use crate::record::Record;
use crate::streams::Own;
use kv_core::backend::Position;
use kv_core::{StoreId, Timestamp};
use std::ops::Range;

/// After the first of a message's two events.
const INSIDE: u8 = 0;
/// After a message whose time is not known. It sorts before any checksum.
const UNCHECKED: u8 = 1;
const CHECKSUMS: Range<u8> = 2..u8::MAX;

pub(super) fn inside(epoch: StoreId, sequence: u64) -> Position {
    Position::new(epoch, sequence, INSIDE)
}

pub(super) fn unchecked(epoch: StoreId, sequence: u64) -> Position {
    Position::new(epoch, sequence, UNCHECKED)
}

/// Before a stream that does not exist yet.
pub(super) fn unborn(epoch: StoreId) -> Position {
    unchecked(epoch, 0)
}

/// After all of a message's events.
pub(super) fn after(epoch: StoreId, record: &Record) -> Position {
    Position::new(epoch, record.sequence, checksum(record.stored))
}

/// No position of the stream is past this one.
pub(super) fn head(epoch: StoreId, state: &StreamState) -> Position {
    let step = state.last_time().map_or(CHECKSUMS.end, checksum);
    Position::new(epoch, state.last_seq, step)
}

pub(super) fn is_checked(position: Position) -> bool {
    CHECKSUMS.contains(&position.step())
}

/// The last message that has no event after the position.
pub(super) fn passed(position: Position) -> u64 {
    let is_inside = position.step() == INSIDE;
    position.sequence().saturating_sub(is_inside.into())
}

fn checksum(time: Timestamp) -> u8 {
    CHECKSUMS.start + (time.as_micros() % CHECKSUMS.len() as u64) as u8
}

/// The place in the scopes' stream of any position among the scopes' events, even one from before
/// the stream. It is `None` if the stream lacks events that follow.
pub(super) async fn in_own(own: &Own, position: Position) -> Attempt<Option<Position>> {
    let (epoch, sequence) = (position.epoch(), position.sequence());
    let start = unchecked(epoch, own.birth.first - 1);
    if epoch != own.birth.bucket {
        return Ok(None);
    } else if sequence >= start.sequence() {
        return Ok(Some(position));
    }
    let Some(inheritance) = &own.inheritance else {
        return Ok((sequence == 0).then_some(start));
    };
    if passed(position) < inheritance.whole_after {
        return Ok(None);
    }
    let last = inheritance
        .last_from(&own.shard, own.birth, sequence)
        .await?;
    let Some(last) = last else {
        // If compaction has cut off the start, this position's place went with it.
        let first = Lookup::At(own.birth.first);
        let first = own.shard.read(first, own.shard.deadline()).await?;
        return Ok(first.map(|_| start));
    };
    let is_same = last.moved.is_some_and(|it| it.source == sequence);
    Ok(Some(match is_same && position.step() == INSIDE {
        true => inside(epoch, last.sequence),
        false => after(epoch, &last),
    }))
}

/// The last message of a stream that a saved position does not need. `own` is given if the stream
/// is the scopes' own.
pub(crate) async fn last_read(own: Option<&Own>, position: Position) -> Attempt<Option<u64>> {
    Ok(match own {
        Some(own) => in_own(own, position).await?.map(passed),
        None => Some(passed(position)),
    })
}
