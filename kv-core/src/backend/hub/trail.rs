use super::audiences::MemberId;
use crate::backend::Position;
use foldhash::HashMap;
use std::collections::VecDeque;

/// Enough for the events of a round trip. A watch that misses them reads the log and asks again.
const REMEMBERED: usize = 1024;

/// Tells whether a feed goes through exactly a watch's position, which shows that both are on the
/// same branch of a log that can fork.
#[derive(Default)]
pub(super) struct Trail {
    recent: VecDeque<Position>,
    awaited: HashMap<MemberId, Position>,
}

impl Trail {
    pub(super) fn starting_at(origin: Position) -> Self {
        Self {
            recent: [origin].into(),
            awaited: HashMap::default(),
        }
    }

    /// Whether the feed has been through `position`. If not, [`Self::pass`] looks out for it.
    pub(super) fn expect(&mut self, member: MemberId, position: Position) -> bool {
        let is_passed = self.recent.iter().rev().any(|passed| *passed == position);
        match is_passed {
            true => self.forget(member),
            false => drop(self.awaited.insert(member, position)),
        }
        is_passed
    }

    pub(super) fn forget(&mut self, member: MemberId) {
        self.awaited.remove(&member);
    }

    /// Notes the feed's next position, and names each member that was waiting for it.
    pub(super) fn pass(&mut self, position: Position, mut meet: impl FnMut(MemberId)) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(position);
        self.awaited.retain(|member, awaited| {
            if *awaited == position {
                meet(*member);
            }
            *awaited > position
        });
    }
}
