//! The `http://` backend's reads and commits.

use super::prelude::*;
use futures::future::join_all;
use kv_core::backend::{Action, Condition, Step, Transaction};
use kv_core::limits::MAX_TRANSACTION_KEYS;
use kv_core::{Error, Result, Scope, Store};
use kv_http::protocol::{Batch, BatchReply, CommitReply, Disrupted, Found, Operated, Operation};

pub(super) fn add(routes: Routes) -> Routes {
    routes.add(Right::Read, routes!(batch))
}

enum Work {
    Read(Scope, String),
    Commit(Scope, Transaction<'static>),
}

/// Read keys and carry out transactions, with every time and condition
///
/// One with writes takes the access `write`. If its only operation fails, or the store fails all of
/// them alike, so does the request.
#[utoipa::path(post, path = "/v1/{bucket}/batch", tag = "backend", request_body = Batch,
    responses((status = 200, description = "What came of each", body = BatchReply)),
)]
async fn batch(call: Call, Json(Batch { operations }): Json<Batch>) -> Answer<Json<BatchReply>> {
    if operations.iter().map(Operation::keys).sum::<usize>() > MAX_TRANSACTION_KEYS {
        return Err(Refusal::invalid(format!(
            "a batch takes at most {MAX_TRANSACTION_KEYS} keys"
        )));
    }
    let work = operations
        .into_iter()
        .map(Work::parse)
        .collect::<Result<Vec<_>>>()?;
    call.reserve_values(work.iter().map(Work::values).sum())
        .await?;
    let actions = || work.iter().flat_map(Work::actions);
    let writes = actions().any(|action| *action != Action::None);
    let stores = actions().any(|action| matches!(action, Action::Put(_) | Action::Add(_)));
    let store = call.store_to_commit(writes, stores).await?;

    let results = join_all(work.into_iter().map(|work| work.run(&store))).await;
    if let Some(error) = common_failure(&results) {
        return Err(error.clone().into());
    }
    let failed =
        |error| Operated::Error(wire::Failed::from(&call.shared().concealed(&error)).error);
    let results = results
        .into_iter()
        .map(|it| it.unwrap_or_else(failed))
        .collect();
    Ok(Json(BatchReply { results }))
}

/// An outage must show in the status, for the log, the metrics and a load balancer.
fn common_failure(results: &[Result<Operated>]) -> Option<&Error> {
    let (first, rest) = results.split_first()?;
    let first = first.as_ref().err()?;
    let is_alike = |it: &Result<_>| it.as_ref().is_err_and(|it| it.kind() == first.kind());
    let is_the_stores = Refusal::from(first.clone()).status.is_server_error();
    (rest.is_empty() || is_the_stores && rest.iter().all(is_alike)).then_some(first)
}

impl Work {
    fn parse(operation: Operation) -> Result<Self> {
        match operation {
            Operation::Read(address) => address.parse().map(|(scope, key)| Self::Read(scope, key)),
            Operation::Commit(commit) => commit.parse().map(|(scope, it)| Self::Commit(scope, it)),
        }
    }

    fn actions(&self) -> impl Iterator<Item = &Action<'static>> {
        let steps = match self {
            Self::Read(..) => &[],
            Self::Commit(_, transaction) => transaction.steps(),
        };
        steps.iter().map(|step| &step.write.action)
    }

    /// How many values its result can have.
    fn values(&self) -> usize {
        let Self::Commit(_, transaction) = self else {
            return 1;
        };
        let shows = |step: &&Step| step.reads || step.write.condition != Condition::Always;
        transaction.steps().iter().filter(shows).count()
    }

    async fn run(self, store: &Store) -> Result<Operated> {
        match self {
            Self::Read(scope, key) => {
                let entry = store.scope(scope).get(&key).await?;
                Ok(Operated::Read(Found::new(entry.as_ref())))
            }
            Self::Commit(scope, transaction) => {
                let committed = store.scope(scope.clone()).commit(transaction).await?;
                let disruptions = store.backend().disruptions(&scope).into_iter();
                let disruptions = disruptions.map(Disrupted::from).collect();
                Ok(Operated::Commit(CommitReply::new(&committed, disruptions)))
            }
        }
    }
}
