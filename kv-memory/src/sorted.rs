use std::collections::BTreeMap;
use std::ops::Bound;

/// A run is put in order, and split if it is then over half full, once it has this many items.
const RUN: usize = 256;

/// An ordered set that puts off the ordering.
///
/// A B-tree of a million keys misses the cache at every level. Here a change finds its run in a
/// tree a hundred times smaller, and is only appended. A run is sorted when it is read or full.
pub(crate) struct SortedSet<T> {
    /// By the greatest item that each may hold.
    runs: BTreeMap<T, Run<T>>,
    last: Run<T>,
    len: usize,
}

/// Holds the items that occur in `items` an odd number of times.
struct Run<T> {
    items: Vec<T>,
    /// How many of the first items are in order and distinct.
    settled: usize,
    members: usize,
}

impl<T: Ord + Clone> SortedSet<T> {
    pub(crate) fn new() -> Self {
        Self {
            runs: BTreeMap::new(),
            last: Run::of(Vec::new()),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The item must be absent.
    pub(crate) fn insert(&mut self, item: T) {
        self.len += 1;
        self.toggle(item, 1);
    }

    /// The item must be present.
    pub(crate) fn remove(&mut self, item: T) {
        self.len -= 1;
        self.toggle(item, -1);
    }

    fn toggle(&mut self, item: T, change: isize) {
        // Deadlines mostly come in order, and then need no search.
        let is_last = self
            .runs
            .last_key_value()
            .is_none_or(|(bound, _)| *bound < item);
        let found = (!is_last).then(|| self.runs.range_mut(&item..).next());
        let (bound, run) = match found.flatten() {
            Some((bound, run)) => (Some(bound), run),
            None => (None, &mut self.last),
        };
        run.items.push(item);
        run.members = run.members.saturating_add_signed(change);
        let is_sparse = run.items.len() > 4 * run.members + 16 || run.members == 0;
        if run.items.len() < RUN && !is_sparse {
            return;
        }
        run.settle();
        if run.members > RUN / 2 {
            let lower = run.split_off_lower_half();
            let bound = lower.items.last().cloned();
            self.runs.extend(bound.map(|bound| (bound, lower)));
        } else if let Some(bound) = bound.filter(|_| run.members == 0).cloned() {
            self.runs.remove(&bound);
        } else {
            run.items.shrink_to(2 * run.members + 32);
        }
    }

    /// The items in order, from `start` on.
    pub(crate) fn iter_from<'a>(&'a mut self, start: Bound<&'a T>) -> impl Iterator<Item = &'a T> {
        let runs = self.runs.range_mut((start, Bound::Unbounded));
        let runs = runs.map(|(_, run)| run).chain([&mut self.last]);
        runs.flat_map(move |run| {
            run.settle();
            let skipped = run.items.partition_point(|item| match start {
                Bound::Included(start) => item < start,
                Bound::Excluded(start) => item <= start,
                Bound::Unbounded => false,
            });
            &run.items[skipped..]
        })
    }
}

impl<T: Ord> Run<T> {
    fn of(sorted: Vec<T>) -> Self {
        Self {
            settled: sorted.len(),
            members: sorted.len(),
            items: sorted,
        }
    }

    fn settle(&mut self) {
        if self.settled == self.items.len() {
            return;
        }
        // The stable sort makes use of the part that is already in order.
        self.items.sort();
        let mut kept = 0;
        for next in 0..self.items.len() {
            if kept > 0 && self.items[kept - 1] == self.items[next] {
                kept -= 1;
            } else {
                self.items.swap(kept, next);
                kept += 1;
            }
        }
        self.items.truncate(kept);
        (self.settled, self.members) = (kept, kept);
    }

    fn split_off_lower_half(&mut self) -> Self {
        let half = self.members / 2;
        self.members -= half;
        self.settled -= half;
        Self::of(self.items.drain(..half).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn room(set: &SortedSet<u32>) -> usize {
        let runs = set.runs.values().chain([&set.last]);
        runs.map(|run| run.items.capacity()).sum()
    }

    #[test]
    fn it_agrees_with_a_b_tree_as_it_grows_churns_and_empties() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut set, mut model) = (SortedSet::new(), BTreeSet::new());
        for percent_inserted in [90, 50, 10, 0] {
            for step in 0..30_000 {
                let item = random.u32(..3000);
                if random.u8(..100) < percent_inserted {
                    model.insert(item).then(|| set.insert(item));
                } else {
                    model.remove(&item).then(|| set.remove(item));
                }
                if step % 500 == 0 {
                    for start in [Bound::Included(&item), Bound::Excluded(&item)] {
                        let expected = model.range((start, Bound::Unbounded)).take(300);
                        assert!(set.iter_from(start).take(300).eq(expected));
                    }
                }
            }
            assert_eq!(set.len(), model.len());
            assert!(set.iter_from(Bound::Unbounded).eq(&model));
        }
    }

    #[test]
    fn removals_give_room_back_though_nothing_reads() {
        let mut set = SortedSet::new();
        (0..100_000).for_each(|item| set.insert(item));
        assert!(room(&set) < 101_000, "{}", room(&set));

        let (few, most): (Vec<_>, Vec<_>) = (0..100_000).partition(|item| item % 100 == 0);
        most.into_iter().for_each(|item| set.remove(item));
        assert!(room(&set) < 40_000, "{}", room(&set));
        few.into_iter().for_each(|item| set.remove(item));
        assert!(set.runs.is_empty());
    }
}
