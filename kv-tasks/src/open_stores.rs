use crate::limits::MAX_OPEN_STORES;
use crate::stores::Place;
use kv_core::Store;
use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The handles that tasks share. A templated `bucket` can name a new store for each event.
#[derive(Debug, Default)]
pub(crate) struct OpenStores(Mutex<Handles>);

#[derive(Debug, Default)]
struct Handles {
    stores: HashMap<Place, Store>,
    /// The places that can be opened again, with the most recently used last.
    closable: VecDeque<Place>,
}

impl OpenStores {
    pub(crate) fn get(&self, place: &Place) -> Option<Store> {
        let mut handles = self.lock();
        let store = handles.stores.get(place)?.clone();
        handles.mark_used(place);
        Some(store)
    }

    /// Gives the handle to use. Of two runs that open a store at once, both must use the first: it
    /// may be in memory.
    pub(crate) fn insert(&self, place: Place, store: Store) -> Store {
        let mut handles = self.lock();
        handles.mark_used(&place);
        let store = handles.stores.entry(place).or_insert(store).clone();
        if handles.closable.len() > MAX_OPEN_STORES
            && let Some(oldest) = handles.closable.pop_front()
        {
            handles.stores.remove(&oldest);
        }
        store
    }

    fn lock(&self) -> MutexGuard<'_, Handles> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Handles {
    fn mark_used(&mut self, place: &Place) {
        if place.can_reopen() {
            self.closable.retain(|other| other != place);
            self.closable.push_back(place.clone());
        }
    }
}
