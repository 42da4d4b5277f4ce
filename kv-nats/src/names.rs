//! Which subjects match a filter: from the stream's leader or, if they are many, from a feed.

use crate::jetstream::{Attempt, Payloads, StreamState, unavailable};
use crate::link::pause;
use crate::shard::Shard;
use crate::span::Span;
use crate::subject;
use kv_core::Scope;
use std::collections::BTreeSet;

/// The server gives this many names in one reply, but first gathers and sorts all that match.
/// For a few million that takes longer than a request may.
const NAMES_AT_ONCE: u64 = 100_000;
/// A crowded stream is read whole if one subject in this many matches.
const MOST_READ_PER_MATCH: u64 = 10;
const LONGEST_SUBJECT: usize = 3200;

/// The subjects that have any message, dead keys included.
pub(crate) struct Names<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) mean_message_bytes: usize,
}

pub(crate) enum Source<'a> {
    Reply(Vec<String>),
    /// All their messages, without values.
    Feed(Box<Span<'a>>),
}

/// What comes of asking for the names in one reply.
enum Answer {
    Whole(StreamState),
    /// At most this many match.
    TooMany(u64),
}

/// A key, and the subject that holds it. They sort as listings do.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) scope: Scope,
    pub(crate) key: String,
    pub(crate) subject: String,
}

impl Address {
    /// The key that a subject holds, if it is wanted.
    pub(crate) fn of(subject: String, wanted: impl Fn(&Scope, &str) -> bool) -> Option<Self> {
        let (scope, key) = subject::address(&subject).filter(|it| wanted(&it.0, &it.1))?;
        Some(Self {
            scope,
            key,
            subject,
        })
    }
}

impl<'a> Names<'a> {
    fn new(source: Source<'a>, state: &StreamState) -> Self {
        Self {
            source,
            mean_message_bytes: (state.bytes / state.messages.max(1)) as usize,
        }
    }

    /// The wanted keys among them, in order.
    pub(crate) async fn addresses(
        self,
        wanted: impl Fn(&Scope, &str) -> bool,
    ) -> Attempt<Vec<Address>> {
        let mut addresses = BTreeSet::new();
        match self.source {
            Source::Reply(names) => {
                for name in names {
                    addresses.extend(Address::of(name, &wanted));
                    tokio::task::coop::consume_budget().await;
                }
            }
            Source::Feed(mut span) => {
                while let Some(batch) = span.next().await? {
                    let found = batch.into_iter().map(|it| Address::of(it.subject, &wanted));
                    addresses.extend(found.flatten());
                }
            }
        }
        Ok(Vec::from_iter(addresses))
    }
}

impl Shard {
    /// The names under a filter, for background work. That must go on where no barrier can be
    /// written, and there the leader's lease must do.
    pub(crate) async fn names<'a>(&'a self, filter: &'a str) -> Attempt<Names<'a>> {
        let until = self.deadline();
        let barrier = match self.barrier(until).await {
            // No other sequence can stand in: a feed under the filter might never reach it.
            Err(fault) if fault.bars_writing() => self.renew_lease(until).await.map(|()| 0)?,
            barrier => barrier?,
        };
        self.names_after(barrier, filter).await
    }

    /// The names under a filter, from a server that has reached the barrier.
    pub(crate) async fn names_after<'a>(
        &'a self,
        barrier: u64,
        filter: &'a str,
    ) -> Attempt<Names<'a>> {
        let subjects = self.facts().state.num_subjects;
        let is_crowded = subjects > NAMES_AT_ONCE;
        // A consumer for each listing of a scope would strain a cluster.
        let counted = match is_crowded && subject::is_kind_filter(filter) {
            true => Some(self.count_messages(filter).await),
            false => None,
        };
        let answer = match counted {
            Some(count) if count > NAMES_AT_ONCE => Answer::TooMany(count),
            _ => match self.one_reply(filter, barrier).await {
                // Asking again would take just as long.
                Err(fault) if is_crowded && fault.is_transient() => {
                    Answer::TooMany(self.count_messages(filter).await)
                }
                answer => answer?,
            },
        };
        let mut state = match answer {
            Answer::Whole(state) => state,
            Answer::TooMany(count) => {
                let mut span = Span::all_under(self, filter, barrier).await?;
                if is_crowded && count > subjects / MOST_READ_PER_MATCH {
                    span = span.sifted_here();
                }
                return Ok(Names::new(Source::Feed(span.into()), &self.facts().state));
            }
        };
        let own = |full: String| full.strip_prefix(&self.stream.prefix).map(str::to_owned);
        let names = std::mem::take(&mut state.subjects)
            .into_keys()
            .filter_map(own);
        Ok(Names::new(Source::Reply(names.collect()), &state))
    }

    /// How many messages match a filter, as far as that matters. A new consumer counts them without
    /// sorting their names.
    async fn count_messages(&self, filter: &str) -> u64 {
        if filter == ">" {
            return u64::MAX;
        }
        let (filters, until) = ([filter], self.deadline());
        let feed = (self.stream).feed_under(&filters, 1, Payloads::Omitted, until);
        match feed.await {
            Ok(feed) => feed.pending(),
            // There may be too many to count in time.
            Err(fault) if fault.is_transient() => u64::MAX,
            // A few names can be had without a consumer.
            Err(_) => 0,
        }
    }

    async fn one_reply(&self, filter: &str, barrier: u64) -> Attempt<Answer> {
        let (stream, until) = (&self.stream, self.deadline());
        if !self.facts().is_near {
            let count = stream.count_subjects(filter, until).await?.total;
            // The rest of the reply needs room too.
            let fit = stream.link.current().client.max_payload() / LONGEST_SUBJECT;
            if count + 2 > fit {
                return Ok(Answer::TooMany(count as u64));
            }
        }
        for tries in 2.. {
            let info = stream.subjects(filter, 0, until).await?;
            // A leader that was replaced, and lacks the latest names, has not got this far.
            if info.state.last_seq >= barrier {
                return Ok(match info.total <= info.state.subjects.len() {
                    true => Answer::Whole(info.state),
                    false => Answer::TooMany(info.total as u64),
                });
            } else if !pause(tries, until).await {
                break;
            }
        }
        Err(unavailable("the leader of the bucket's replicas is behind").into())
    }
}
