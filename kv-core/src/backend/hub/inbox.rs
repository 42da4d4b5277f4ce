use crate::backend::{Change, Position};
use std::collections::VecDeque;
use std::sync::Arc;

const MOST_EVENTS: usize = 4096;
const MOST_BYTES: usize = 4 << 20;

/// An event on its way to one watch.
pub(super) struct Letter {
    pub(super) position: Position,
    pub(super) change: Arc<Change>,
    /// Whether the watch wants no later event of this commit.
    pub(super) ends_commit: bool,
}

/// The events that one watch wants, in whole commits once it is [closed](Self::close_commit).
#[derive(Default)]
pub(super) struct Inbox {
    letters: VecDeque<Letter>,
    bytes: usize,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub(super) fn is_inside_commit(&self) -> bool {
        self.letters.back().is_some_and(|last| !last.ends_commit)
    }

    pub(super) fn is_full(&self) -> bool {
        self.letters.len() >= MOST_EVENTS || self.bytes >= MOST_BYTES
    }

    pub(super) fn push(&mut self, position: Position, change: Arc<Change>) {
        self.bytes += change.size();
        self.letters.push_back(Letter {
            position,
            change,
            ends_commit: false,
        });
    }

    pub(super) fn close_commit(&mut self) {
        if let Some(last) = self.letters.back_mut() {
            last.ends_commit = true;
        }
    }

    pub(super) fn pop(&mut self) -> Option<Letter> {
        let letter = self.letters.pop_front()?;
        self.bytes -= letter.change.size();
        Some(letter)
    }

    pub(super) fn drop_through(&mut self, position: Position) {
        while (self.letters.front()).is_some_and(|first| first.position <= position) {
            self.pop();
        }
    }
}
