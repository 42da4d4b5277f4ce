//! Reads the keys that a new watch covers, to learn the deadlines that were set before it began.

use super::interests::{Census, Interest};
use super::log::EventLog;
use super::previous::Seen;
use crate::listing::READS_AT_ONCE;
use crate::subject;
use futures::{StreamExt, TryStreamExt, stream};
use kv_core::{Error, Filter, Result, Scope};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn run(log: Arc<EventLog>, interest: Arc<Interest>) {
    while let Err(error) = survey(&log, &interest).await {
        tracing::debug!(target: "kv_nats", %error, "cannot read a watch's deadlines");
        if !error.is_transient() {
            return;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn survey(log: &EventLog, interest: &Interest) -> Result<()> {
    let (bucket, filter) = (&log.bucket, &interest.filter);
    let mut census = (!bucket.facts().is_deep()).then(|| Census {
        sequence: 0,
        subjects: HashMap::new(),
    });
    for pattern in patterns(filter) {
        let subjects = if census.is_none() && !pattern.ends_with('>') {
            vec![pattern]
        } else {
            let covered = |scope: &Scope, key: &str| {
                filter.matches_key(key) && filter.scopes().contains(scope)
            };
            let names = bucket.names(&pattern, covered).await?;
            if let Some(census) = &mut census {
                census.sequence = names.through;
            }
            names.addresses.into_iter().map(|it| it.subject).collect()
        };
        let reads = stream::iter(subjects).map(|subject| async move {
            let last = bucket.last(&subject, bucket.deadline()).await?;
            Ok::<_, Error>((subject, last.as_ref().map(Seen::without_value)))
        });
        let mut reads = reads.buffer_unordered(READS_AT_ONCE / 4);
        while let Some((subject, last)) = reads.try_next().await? {
            let Some(last) = last else { continue };
            log.deadlines
                .note(&subject, last.sequence, last.state.deadline());
            if let Some(census) = &mut census {
                census.subjects.insert(subject, last);
            }
        }
    }
    if let Some(census) = census {
        let _ = interest.census.set(census);
    }
    Ok(())
}

/// Subjects and subject filters that together cover at least the filter's keys.
fn patterns(filter: &Filter) -> Vec<String> {
    let of_scope = |scope: &Scope| match filter.exact_key() {
        Some(key) => subject::of_key(scope, key),
        None => subject::prefix_filter(scope, filter.key_prefix()),
    };
    let kinds = filter.scopes().kinds().map(|kind| match kind {
        kv_core::ScopeKind::Cluster => of_scope(&Scope::cluster()),
        kind => subject::kind_filter(kind),
    });
    let mut patterns: Vec<_> = kinds
        .chain(filter.scopes().scopes().map(of_scope))
        .collect();
    if patterns.iter().any(|pattern| pattern == ">") {
        patterns.retain(|pattern| pattern == ">");
    }
    patterns
}
