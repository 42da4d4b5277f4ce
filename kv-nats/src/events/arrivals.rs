//! Knows a key to be new without asking the server, so that a watch keeps up with a burst of them.
//!
//! A key is new if a [survey](super::survey) did not find it, and no reader has passed it since.
//! Subjects are kept as short hashes. Where two collide, the server is asked after all.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// It fills about 20 MB.
const MOST_SUBJECTS: usize = 1_800_000;

/// The first message of each watched subject, in a stretch that readers have passed without a gap.
#[derive(Default)]
pub(super) struct Arrivals {
    after: u64,
    through: u64,
    /// The low half of its sequence is enough to tell a message from those near it.
    first: HashMap<u32, u32>,
}

impl Arrivals {
    /// Notes that a reader went from one message to the next, whose subject is given if watched.
    pub(super) fn pass(&mut self, previous: u64, sequence: u64, watched: Option<&str>) {
        if previous > self.through || self.first.len() >= MOST_SUBJECTS {
            let start = previous.max(self.through);
            (self.after, self.through) = (start, start);
            self.first.clear();
        }
        if sequence > self.through {
            self.through = sequence;
            if let Some(subject) = watched {
                (self.first.entry(short_hash(subject))).or_insert(sequence as u32);
            }
        }
    }

    /// Whether what follows a survey at `surveyed` is known.
    pub(super) fn follows(&self, surveyed: u64) -> bool {
        self.after <= surveyed
    }

    /// Whether a message is its subject's first since `surveyed`, which this must follow.
    pub(super) fn is_first(&self, subject: &str, sequence: u64, surveyed: u64) -> bool {
        (surveyed + 1..=self.through).contains(&sequence)
            && self.first.get(&short_hash(subject)) == Some(&(sequence as u32))
    }
}

pub(super) fn short_hash(subject: &str) -> u32 {
    let mut hasher = DefaultHasher::new();
    subject.hash(&mut hasher);
    hasher.finish() as u32
}
