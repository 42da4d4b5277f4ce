use crate::backend::Position;
use std::collections::VecDeque;

/// Enough for the commits of a round trip. A watch that misses them reads the log and asks again.
const REMEMBERED: usize = 1024;

/// One move of the feed.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    /// Set if the log vouches for every position between this one and the end.
    pub(super) over: Option<Position>,
    pub(super) end: Position,
}

impl Stride {
    pub(super) fn to(end: Position) -> Self {
        Self { over: None, end }
    }

    pub(super) fn touches(self, position: Position) -> bool {
        let is_within = |start| start < position && position < self.end;
        position == self.end || self.over.is_some_and(is_within)
    }
}

/// Counts the strides that a feed has ever made.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark(u64);

/// The feed's latest moves.
#[derive(Default)]
pub(super) struct Trail {
    recent: VecDeque<Stride>,
    strides: u64,
}

impl Trail {
    /// Where the feed stands, if it runs.
    pub(super) fn end(&self) -> Option<Position> {
        self.recent.back().map(|stride| stride.end)
    }

    pub(super) fn mark(&self) -> Mark {
        Mark(self.strides)
    }

    /// Whether the feed has stood at `position` since the mark was made, or did so then.
    pub(super) fn has_touched(&self, position: Position, since: Mark) -> bool {
        let count = usize::try_from(self.strides - since.0).unwrap_or(REMEMBERED);
        let mut latest = self.recent.iter().rev().take(count + 1);
        latest.any(|stride| stride.touches(position))
    }

    pub(super) fn push(&mut self, stride: Stride) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(stride);
        self.strides += 1;
    }

    pub(super) fn clear(&mut self) {
        self.recent.clear();
    }
}
