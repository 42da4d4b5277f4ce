use crate::Filter;
use foldhash::{HashMap, HashSet};

pub(super) type MemberId = u64;

/// Which watches may want an event, so that a write does not visit those of other scopes or keys.
///
/// The index is by encoded scope, or by its first byte alone for a whole kind.
#[derive(Default)]
pub(super) struct Audiences(HashMap<Box<[u8]>, Audience>);

#[derive(Default)]
struct Audience {
    of_prefixes: HashSet<MemberId>,
    of_key: HashMap<Box<str>, HashSet<MemberId>>,
}

impl Audiences {
    pub(super) fn add(&mut self, id: MemberId, filter: &Filter) {
        for name in names(filter) {
            let audience = self.0.entry(name).or_default();
            match filter.exact_key() {
                Some(key) => audience.of_key.entry(key.into()).or_default().insert(id),
                None => audience.of_prefixes.insert(id),
            };
        }
    }

    pub(super) fn remove(&mut self, id: MemberId, filter: &Filter) {
        for name in names(filter) {
            let Some(audience) = self.0.get_mut(&name) else {
                continue;
            };
            audience.of_prefixes.remove(&id);
            if let Some(key) = filter.exact_key()
                && let Some(ids) = audience.of_key.get_mut(key)
                && ids.remove(&id)
                && ids.is_empty()
            {
                audience.of_key.remove(key);
            }
            if audience.of_prefixes.is_empty() && audience.of_key.is_empty() {
                self.0.remove(&name);
            }
        }
    }

    pub(super) fn of<'a>(
        &'a self,
        scope: &'a [u8],
        key: &'a str,
    ) -> impl Iterator<Item = &'a MemberId> {
        // The cluster scope is its whole kind, and must not be looked up twice.
        let whole_kind = scope.get(..1).filter(|tag| *tag != scope);
        let names = whole_kind.into_iter().chain([scope]);
        let audiences = names.filter_map(|name| self.0.get(name));
        audiences
            .flat_map(move |it| it.of_key.get(key).into_iter().chain([&it.of_prefixes]))
            .flatten()
    }
}

fn names(filter: &Filter) -> impl Iterator<Item = Box<[u8]>> + '_ {
    let kinds = filter.scopes().kinds().map(|kind| Box::from([kind.tag()]));
    kinds.chain(filter.scopes().scopes().map(|scope| scope.encoded().into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scope;

    #[test]
    fn a_write_visits_no_watch_of_another_key_and_a_dropped_watch_leaves_nothing() {
        let all = Filter::all();
        let filters = [all.clone().key("a"), all.clone().key("b"), all];
        let mut audiences = Audiences::default();
        for (id, filter) in (0..).zip(&filters) {
            audiences.add(id, filter);
        }
        let cluster = Scope::cluster();
        assert!(audiences.of(cluster.encoded(), "b").eq(&[1, 2]));
        for (id, filter) in (0..).zip(&filters) {
            audiences.remove(id, filter);
        }
        assert!(audiences.0.is_empty());
    }
}
