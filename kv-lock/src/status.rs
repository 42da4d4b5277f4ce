//! Looking at locks.

use crate::name::{HELD_PREFIX, Slot, namespace_of, scope_of};
use crate::record::Record;
use crate::{Cause, LockName, Token};
use futures::TryStreamExt;
use futures::future::try_join;
use kv_core::{Entry, Result, ScopeKind, ScopedStore, Store, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// Someone who holds a lock or, if a check falls between two holders, is next in line. After a
/// [disruption](Self::disruption), it stands for whoever may still hold the lock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    owner: String,
    token: Option<Token>,
    since: Option<Timestamp>,
    is_released: bool,
    last_update: Timestamp,
    expires_at: Timestamp,
    disruption: Option<Cause>,
}

impl Holder {
    pub(crate) fn read(entry: &Entry) -> Result<Self> {
        Ok(Self::new(Record::read(entry)?, entry))
    }

    fn new(record: Record, entry: &Entry) -> Self {
        Self {
            since: record.since(),
            is_released: record.released,
            owner: record.owner,
            token: record.token,
            last_update: entry.written_at(),
            expires_at: entry
                .expires_at()
                .unwrap_or(Timestamp::from_micros(u64::MAX)),
            disruption: None,
        }
    }

    pub(crate) fn unknown(cause: Cause, since: Timestamp, until: Timestamp) -> Self {
        Self {
            owner: "unknown".to_owned(),
            token: None,
            since: Some(since),
            is_released: false,
            last_update: since,
            expires_at: until,
            disruption: Some(cause),
        }
    }

    /// Why a lock whose key is free may still have a holder, if that is the case. The owner is then
    /// `unknown`, the last update is the disruption, and the wait ends when the holder expires.
    pub fn disruption(&self) -> Option<Cause> {
        self.disruption
    }

    /// The label from [`Lock::owner`](crate::Lock::owner).
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// The grant's fencing token. Someone who is only next in line has none.
    pub fn token(&self) -> Option<Token> {
        self.token
    }

    /// When the lock was granted or, for a waiter, when it joined the queue, on the store's clock.
    /// Renewals leave it alone. It is unknown if an older version of kv-lock made them, or if the
    /// holder could not read its record before the first.
    pub fn since(&self) -> Option<Timestamp> {
        self.since
    }

    /// Whether the holder is done, and only its [hold](crate::Lock::hold_at_least) keeps the lock.
    pub fn is_released(&self) -> bool {
        self.is_released
    }

    /// When the lock was taken or last renewed, on the store's clock.
    pub fn last_update(&self) -> Timestamp {
        self.last_update
    }

    /// When the lock expires unless it is renewed, on the store's clock.
    pub fn expires_at(&self) -> Timestamp {
        self.expires_at
    }
}

/// Who holds a lock, and who waits. It is read in several steps, so it is no snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    name: LockName,
    limit: Option<u32>,
    holders: Vec<Holder>,
    waiting: Vec<Holder>,
}

pub(crate) type Entries = BTreeMap<Slot, Entry>;

impl Status {
    fn new(name: LockName, entries: &Entries) -> Result<Self> {
        let (mut holders, mut waiting, mut served) = (Vec::new(), Vec::new(), Vec::new());
        let mut limit = None;
        // Holders sort before tickets, and tickets by their number.
        for (slot, entry) in entries {
            let mut record = Record::read(entry).map_err(|error| error.context(&name))?;
            match slot {
                Slot::Main if record.limit > 1 => continue,
                Slot::Ticket(number) if record.out_of_turn || served.contains(number) => continue,
                _ => limit = limit.or(Some(record.limit)),
            }
            if let Slot::Ticket(_) = slot {
                record.token = None;
                waiting.push(Holder::new(record, entry));
            } else {
                served.extend(record.ticket);
                holders.push(Holder::new(record, entry));
            }
        }
        holders.sort_by_key(Holder::token);
        Ok(Self {
            name,
            limit,
            holders,
            waiting,
        })
    }

    /// The lock's name.
    pub fn name(&self) -> &LockName {
        &self.name
    }

    /// Whether anyone holds the lock.
    pub fn is_held(&self) -> bool {
        !self.holders.is_empty()
    }

    /// The holder or, of a semaphore's, the earliest.
    pub fn holder(&self) -> Option<&Holder> {
        self.holders.first()
    }

    /// Every holder, earliest first.
    pub fn holders(&self) -> &[Holder] {
        &self.holders
    }

    /// Those who wait, in the order in which they will be served.
    pub fn waiting(&self) -> &[Holder] {
        &self.waiting
    }

    /// How many wait.
    pub fn waiters(&self) -> usize {
        self.waiting.len()
    }

    /// How many holders the lock admits, if anyone holds it or waits.
    pub fn limit(&self) -> Option<u32> {
        self.limit
    }

    /// Whom to report to a newcomer that would jump the queue, if there is a queue.
    pub(crate) fn in_the_way(&self) -> Option<Holder> {
        let next = self.waiting.first()?;
        Some(self.holder().unwrap_or(next).clone())
    }
}

/// Lists the held locks of a namespace, in byte order of their ids.
pub async fn list(store: &Store, namespace: &str) -> Result<Vec<Status>> {
    let mut locks = BTreeMap::<String, Entries>::new();
    let mut items = store.scope(scope_of(namespace)?).list("");
    while let Some(item) = items.try_next().await? {
        if let Some((id, slot)) = Slot::parse(item.key()) {
            let entries = locks.entry(id.to_owned()).or_default();
            entries.insert(slot, item.entry().clone());
        }
    }
    let mut held = Vec::new();
    for (id, entries) in locks {
        let status = Status::new(LockName::new(namespace, &id)?, &entries)?;
        held.extend(status.is_held().then_some(status));
    }
    Ok(held)
}

/// Lists the held locks of every namespace, in byte order of namespace and id.
pub async fn list_all(store: &Store) -> Result<Vec<Status>> {
    let mut namespaces = BTreeSet::new();
    let mut keys = store.keys(ScopeKind::Namespace, HELD_PREFIX);
    while let Some(key) = keys.try_next().await? {
        namespaces.extend(namespace_of(key.scope()).map(str::to_owned));
    }
    let mut held = Vec::new();
    for namespace in namespaces {
        held.extend(list(store, &namespace).await?);
    }
    Ok(held)
}

pub(crate) async fn of(scoped: &ScopedStore, name: &LockName) -> Result<Status> {
    let tickets = name.ticket_prefix();
    let (mut entries, tickets) = try_join(held(scoped, name), under(scoped, &tickets)).await?;
    entries.extend(tickets);
    Status::new(name.clone(), &entries)
}

/// The main key's entry and, unless that is a plain lock's holder, the permits.
pub(crate) async fn held(scoped: &ScopedStore, name: &LockName) -> Result<Entries> {
    let Some(main) = scoped.get(name.main_key()).await? else {
        return Ok(Entries::new());
    };
    let mut entries = match Record::decode(main.value()) {
        Ok(Record { limit: 1, .. }) => Entries::new(),
        _ => under(scoped, &name.permit_prefix()).await?,
    };
    entries.insert(Slot::Main, main);
    Ok(entries)
}

pub(crate) async fn under(scoped: &ScopedStore, prefix: &str) -> Result<Entries> {
    let items = scoped.list(prefix).to_vec().await?;
    let slots = items.into_iter().filter_map(|item| {
        let (_, key, entry) = item.into_parts();
        Some((Slot::parse(&key)?.1, entry))
    });
    Ok(slots.collect())
}
