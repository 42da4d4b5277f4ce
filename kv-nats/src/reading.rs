//! Reads of single messages, by the cheapest route that can be trusted.
//!
//! With replicas these can be old, since a leader that was replaced still answers for a while.
//! [`Shard::snapshot`] cannot.

use crate::jetstream::{Attempt, Delivery, Glimpse, Lookup, REPEAT_AFTER, Route};
use crate::record::Record;
use crate::shard::Shard;
use crate::subject;
use tokio::time::Instant;

impl Shard {
    /// The message that says what a key holds: its newest, unless that is [torn](crate::tears).
    pub(crate) async fn last(&self, subject: &str, until: Instant) -> Attempt<Option<Record>> {
        let newest = self.read(Lookup::Last(subject), until).await?;
        self.see_through(newest, until).await
    }

    /// Like [`Self::last`], but it believes anyone who says that there is none.
    pub(crate) async fn glance(&self, subject: &str, until: Instant) -> Attempt<Option<Record>> {
        if self.facts().route == Route::Direct {
            match self.glimpse(Lookup::Last(subject), until).await {
                Glimpse::Found(it) => return self.see_through(Some(it.record), until).await,
                Glimpse::Missing => return Ok(None),
                Glimpse::Unanswered => {}
            }
        }
        Box::pin(self.last(subject, until)).await
    }

    /// A message as it is stored.
    pub(crate) async fn read(&self, lookup: Lookup<'_>, until: Instant) -> Attempt<Option<Record>> {
        Ok(self.fetch(lookup, until).await?.map(|it| it.record))
    }

    pub(crate) async fn subject_at(
        &self,
        sequence: u64,
        until: Instant,
    ) -> Attempt<Option<String>> {
        let found = self.fetch(Lookup::At(sequence), until).await?;
        Ok(found.map(|it| it.subject))
    }

    async fn fetch(&self, lookup: Lookup<'_>, until: Instant) -> Attempt<Option<Delivery>> {
        let facts = self.facts();
        // The leader's Base64 can pass `max_payload`, at which a leaf drops its link to the hub.
        let is_far = !facts.is_near && facts.config.allow_direct;
        let goes_direct = match lookup {
            Lookup::Last(_) if facts.route == Route::Direct => true,
            Lookup::Last(subject) => is_far && !subject::is_bookkeeping(subject),
            Lookup::From(..) | Lookup::At(_) => is_far,
        };
        let ask_leader = |lookup| Box::pin(self.stream.read_from_leader(lookup, until));
        // Whatever else comes of it, the leader has the last word: a mirror's "none" looks like any.
        if goes_direct && let Glimpse::Found(found) = self.glimpse(lookup, until).await {
            let is_outdated = match lookup {
                Lookup::Last(subject) if facts.is_replicated() => {
                    let newer = Lookup::From(subject, found.record.sequence + 1);
                    ask_leader(newer).await?.is_some()
                }
                _ => false,
            };
            if !is_outdated {
                return Ok(Some(found));
            }
        }
        ask_leader(lookup).await
    }

    async fn glimpse(&self, lookup: Lookup<'_>, until: Instant) -> Glimpse {
        let until = match self.facts().clustered {
            true => until.min(Instant::now() + REPEAT_AFTER),
            false => until,
        };
        self.stream.read_directly(lookup, until).await
    }
}
