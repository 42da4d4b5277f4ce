//! Makes requests and journals them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kv_core::request::WriteRequest;
use kv_core::request::kind::TakesTtl;
use kv_core::{Conditional, Error, ErrorKind, ScopedStore, Store};
use tokio::time::sleep;

use super::{ATTEMPTS, RETRY_PAUSE};
use crate::Moment;
use crate::check::Rule;
use crate::history::{Address, Condition, Journal, Lifetime, Record, Request, Response};

/// How long past its deadline a call may take, on the same timer as the deadline itself.
const GRACE: Duration = Duration::from_millis(500);

/// A store handle with the journal of what is done with it.
#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub(crate) name: Arc<str>,
    pub(crate) store: Store,
    pub(crate) journal: Arc<Journal>,
    /// The deadline that every call must meet.
    pub(crate) timeout: Duration,
}

impl Session {
    pub(crate) fn report(&self, rule: Rule, evidence: impl AsRef<str>) -> Result<()> {
        let evidence = format!("{}: {}", self.name, evidence.as_ref());
        self.journal
            .record(&Record::Violation(rule.broken(evidence)))
    }

    /// Reports an error that no fault explains.
    pub(crate) fn expect_transient(&self, what: &str, error: &Error) -> Result<()> {
        if error.is_transient() {
            return Ok(());
        }
        self.report(Rule::Recovery, format!("{what} failed with {error:?}"))
    }

    /// Awaits a call, and reports it if it is overdue or fails for good.
    ///
    /// The call is polled first and its timer fires first, so a stalled process is not overdue.
    pub(crate) async fn in_time<T>(
        &self,
        what: &str,
        call: impl Future<Output = kv_core::Result<T>>,
    ) -> Result<kv_core::Result<T>> {
        let overdue = async {
            sleep(self.timeout).await;
            sleep(GRACE).await;
        };
        let result = tokio::select! {
            biased;
            result = call => result,
            () = overdue => {
                self.report(Rule::Deadline, format!("{what} outlasted {:?}", self.timeout))?;
                Err(Error::new(ErrorKind::OutcomeUnknown, "overdue"))
            }
        };
        match &result {
            Err(error) if error.kind() != ErrorKind::Lagged => {
                self.expect_transient(what, error)?
            }
            _ => {}
        }
        Ok(result)
    }
}

/// Makes one request at a time.
#[derive(Debug)]
pub(crate) struct Caller {
    pub(crate) session: Session,
    number: u32,
    values: u64,
}

impl Caller {
    /// `number` must be unique in the session.
    pub(crate) fn new(session: &Session, number: u32) -> Self {
        Self {
            session: session.clone(),
            number,
            values: 0,
        }
    }

    /// A value that no other put in the round carries.
    pub(crate) fn fresh_value(&mut self) -> String {
        self.values += 1;
        format!(
            "value-{}-{}-{}",
            self.session.name, self.number, self.values
        )
    }

    pub(crate) async fn call(&self, address: &Address, request: &Request) -> Result<Response> {
        self.call_until(address, request, std::future::pending())
            .await
    }

    /// Drops the request's future, wherever it has got to, once `cancel` resolves.
    pub(crate) async fn call_until(
        &self,
        address: &Address,
        request: &Request,
        cancel: impl Future<Output = ()>,
    ) -> Result<Response> {
        let Session { store, journal, .. } = &self.session;
        let scoped = store.scope(address.scope.clone());
        let call = Record::Call(self.number, Moment::now(), address.clone(), request.clone());
        journal.record(&call)?;
        let sent = send(&scoped, &address.key, request);
        let response = tokio::select! {
            biased;
            result = self.session.in_time(&address.key, sent) => match result? {
                Ok(response) => response,
                Err(error) if error.is_safe_to_retry() => Response::Refused(error.to_string()),
                Err(error) => Response::Unknown(error.to_string()),
            },
            () = cancel => Response::Unknown("cancelled".into()),
        };
        journal.record(&Record::Return(
            self.number,
            Moment::now(),
            response.clone(),
        ))?;
        Ok(response)
    }

    /// Repeats a request until it is answered. If it never is, the handle has not recovered.
    pub(crate) async fn insist(
        &mut self,
        mut next: impl FnMut(&mut Self) -> (Address, Request),
    ) -> Result<Response> {
        let mut attempts = 0;
        loop {
            let (address, request) = next(self);
            let response = self.call(&address, &request).await?;
            attempts += 1;
            if response.is_answer() {
                return Ok(response);
            } else if attempts == ATTEMPTS {
                let evidence = format!("{attempts} attempts on {address} ended in {response:?}");
                self.session.report(Rule::Recovery, evidence)?;
                return Ok(response);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Writes a new key in each scope, and gives each one's revision.
    pub(crate) async fn mark_scopes(&mut self) -> Result<super::watcher::Marks> {
        let mut marks = super::watcher::Marks::new();
        for scope in super::keys::scopes()? {
            let mark = |caller: &mut Self| {
                let value = caller.fresh_value();
                let address = Address {
                    scope: scope.clone(),
                    key: format!("mark.{value}"),
                };
                let put = Request::Put(value, Condition::Always, Lifetime::Forever);
                (address, put)
            };
            let Some(revision) = self.insist(mark).await?.revision() else {
                break;
            };
            marks.insert(scope, revision);
        }
        Ok(marks)
    }
}

async fn send(scoped: &ScopedStore, key: &str, request: &Request) -> kv_core::Result<Response> {
    Ok(match *request {
        Request::Get => {
            let entry = scoped.get(key).await?;
            entry.map_or(Response::Absent, |entry| Response::Found(entry.into()))
        }
        Request::Put(ref value, condition, lifetime) => {
            let put = living(scoped.put(key, value.as_str()), lifetime);
            match condition {
                Condition::Always => Response::Written(put.await?),
                Condition::Absent => decided(put.if_absent().await?),
                Condition::At(revision) => decided(put.if_revision(revision).await?),
            }
        }
        Request::Delete(Some(revision)) => decided(scoped.delete(key).if_revision(revision).await?),
        Request::Delete(None) if scoped.delete(key).await? => Response::Deleted,
        Request::Delete(None) => Response::Absent,
        Request::Touch(condition, lifetime) => {
            let touch = living(scoped.touch(key).no_ttl(), lifetime);
            match condition {
                Some(revision) => decided(touch.if_revision(revision).await?),
                None => touch.await?.map_or(Response::Absent, Response::Written),
            }
        }
        Request::Increment(lifetime) => {
            let increment = living(scoped.increment(key), lifetime);
            let (count, revision) = increment.with_revision().await?;
            Response::Counted(count, revision)
        }
    })
}

fn living<K: TakesTtl>(write: WriteRequest<'_, K>, lifetime: Lifetime) -> WriteRequest<'_, K> {
    match lifetime {
        Lifetime::Forever => write.no_ttl(),
        Lifetime::Keep => write.keep_ttl(),
        Lifetime::For(ttl) => write.ttl(ttl),
        Lifetime::IfNew(ttl) => write.ttl_if_new(ttl),
    }
}

fn decided(result: Conditional) -> Response {
    match result {
        Conditional::Applied(revision) => Response::Written(revision),
        Conditional::Rejected(current) => Response::Rejected(current.map(Into::into)),
    }
}
