//! Positions in a stream.
//!
//! A server that loses messages gives their sequences to others. So the steps of a message's two
//! positions hold its time, by which a cursor from the lost branch is known. The step is even after
//! the first of its two events, and odd after both.

use crate::jetstream::{Attempt, Lookup, StreamState};
use crate::record::Record;
use crate::streams::Own;
use kv_core::backend::Position;
use kv_core::{StoreId, Timestamp};
use std::ops::Range;

/// After a message whose time is not known. Format 1 has only this step, and 0.
const UNCHECKED: u64 = 1;
const CHECKED: Range<u64> = 2..u64::MAX;

/// After the first of the two events of the message that ends at `end`.
pub(super) fn inside(end: Position) -> Position {
    Position::new(end.epoch(), end.sequence(), end.step() & !1)
}

fn is_inside(position: Position) -> bool {
    position == inside(position)
}

/// Whether an event is still to come after `start`, which may lack its message's time.
pub(super) fn follows(event: Position, start: Position) -> bool {
    let place = |it: Position| (it.sequence(), !is_inside(it));
    place(event) > place(start)
}

/// Whether a position was made of this message, and not of a lost one with its sequence.
pub(super) fn is_of(position: Position, record: &Record) -> bool {
    inside(position) == inside(after(position.epoch(), record))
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
    Position::new(epoch, record.sequence, step_after(record.stored))
}

/// No position of the stream is past this one.
pub(super) fn head(epoch: StoreId, state: &StreamState) -> Position {
    let step = state.last_time().map_or(CHECKED.end, step_after);
    Position::new(epoch, state.last_seq, step)
}

pub(super) fn is_checked(position: Position) -> bool {
    CHECKED.contains(&position.step())
}

/// The last message that has no event after the position.
pub(super) fn passed(position: Position) -> u64 {
    (position.sequence()).saturating_sub(is_inside(position).into())
}

fn step_after(time: Timestamp) -> u64 {
    CHECKED.start + time.as_micros() * 2 + 1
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
    Ok(Some(match is_same && is_inside(position) {
        true => inside(after(epoch, &last)),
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
