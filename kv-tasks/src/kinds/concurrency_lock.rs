//! `concurrency_lock`: keeps runs of a workflow from overlapping.

use super::Kind;
use crate::convert::{self, choice};
use crate::fields::{AnyField, Field, Fields, Planned, so_far};
use crate::json::{Json, json};
use crate::renewal::{Holdings, Sent, Setback, require_renewed};
use crate::report::Branch;
use crate::stores::{BUCKET, Place, Stores, URL};
use crate::task::Task;
use crate::variables::{Root, Variables};
use jiff::tz::TimeZone;
use kv_core::{Error, Result, Store};
use kv_lock::{Check, DEFAULT_NAMESPACE, DEFAULT_TTL, Lease, Lock, LockName, Renewal};
use std::time::{Duration, SystemTime};

const OPERATION: Field<Verb> = Field::new("operation", verb);
const NAMESPACE: Field<String> = Field::new("namespace", namespace);
const WORKFLOW_ID: Field<String> = Field::new("workflow_id", workflow_id).alias("workflowId");
const TTL: Field<Duration> = Field::new("ttl", convert::ttl);
const IGNORE_IN_TEST_MODE: Field<bool> =
    Field::new("ignore_in_test_mode", convert::flag).alias("ignoreInTestMode");
const LEASE: Field<Option<Lease>> = Field::new("lease", lease);

pub(super) const FIELDS: &[&dyn AnyField] = &[
    &OPERATION,
    &NAMESPACE,
    &WORKFLOW_ID,
    &TTL,
    &IGNORE_IN_TEST_MODE,
    &LEASE,
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Check,
    KeepAlive,
    Release,
}

pub(crate) struct Operation {
    step: Step,
    ttl: Option<Duration>,
    ignore_in_test_mode: bool,
}

enum Step {
    Check(LockName),
    KeepAlive(Wanted),
    Release(Wanted),
}

/// What a `keep_alive` or `release` says about its lock. What it leaves out matches any.
struct Wanted {
    lease: Option<Lease>,
    namespace: Option<String>,
    workflow_id: Option<String>,
    names_store: bool,
    own_workflow_id: Option<String>,
}

/// The locks that one execution has taken or bypassed.
pub(crate) struct Grants {
    test_mode: bool,
    taken: Vec<Grant>,
    holdings: Holdings,
}

#[derive(Clone)]
struct Grant {
    name: LockName,
    place: Place,
    /// `None` if the lock was bypassed.
    held: Option<(Lease, Store)>,
}

fn verb(value: &Json) -> Result<Verb> {
    let verbs = [
        ("check", Verb::Check),
        ("keep_alive", Verb::KeepAlive),
        ("release", Verb::Release),
    ];
    choice("operation", value, &verbs)
}

fn namespace(value: &Json) -> Result<String> {
    let namespace = convert::text(value)?;
    LockName::new(&namespace, "any").map(|_| namespace)
}

fn workflow_id(value: &Json) -> Result<String> {
    let id = convert::text(value)?;
    LockName::new(DEFAULT_NAMESPACE, &id).map(|_| id)
}

/// A bypassed check gives null for its lease.
fn lease(value: &Json) -> Result<Option<Lease>> {
    match value {
        Json::Null => Ok(None),
        _ => convert::text(value)?.parse().map(Some),
    }
}

/// Whether the task is, or may turn out to be, a lock check.
pub(crate) fn may_branch(task: &Task) -> bool {
    let verb = || so_far(Fields::new(task, &Variables::none()).get(&OPERATION));
    task.kind == Kind::ConcurrencyLock
        && !matches!(verb(), Ok(Some(Some(Verb::KeepAlive | Verb::Release))))
}

pub(super) fn plan(fields: &Fields<'_>) -> Planned<Operation> {
    let verb = fields.get(&OPERATION)?.unwrap_or(Verb::Check);
    if verb == Verb::Check && fields.has(&LEASE) {
        return Err(fields.fault(
            &LEASE,
            "a check takes none: set operation to keep_alive or release",
        ));
    }
    let (namespace, workflow_id) = (fields.get(&NAMESPACE)?, fields.get(&WORKFLOW_ID)?);
    let own_workflow_id = fields.own_id(Root::Workflow, &WORKFLOW_ID);
    let step = if verb == Verb::Check {
        let id = workflow_id.map_or(own_workflow_id, Ok)?;
        let name = LockName::new(namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), &id);
        Step::Check(name.map_err(|error| fields.blame(&WORKFLOW_ID, error))?)
    } else {
        let wanted = Wanted {
            lease: fields.get(&LEASE)?.flatten(),
            namespace,
            workflow_id,
            names_store: fields.has(&URL) || fields.has(&BUCKET),
            own_workflow_id: own_workflow_id.ok(),
        };
        match verb {
            Verb::KeepAlive => Step::KeepAlive(wanted),
            _ => Step::Release(wanted),
        }
    };
    Ok(Operation {
        step,
        ttl: fields.get(&TTL)?,
        ignore_in_test_mode: fields.get(&IGNORE_IN_TEST_MODE)?.unwrap_or(false),
    })
}

impl Operation {
    pub(super) async fn run(
        &self,
        stores: &Stores,
        place: &Place,
        grants: &mut Grants,
    ) -> Result<(Json, Option<Branch>), Setback> {
        let bypass = grants.test_mode && self.ignore_in_test_mode;
        let wanted = match &self.step {
            Step::Check(name) => {
                let store = match bypass {
                    true => None,
                    false => Some(stores.connect(place).await?),
                };
                let (output, branch) = self.check(name, place, store, grants).await?;
                return Ok((output, Some(branch)));
            }
            Step::KeepAlive(wanted) | Step::Release(wanted) => wanted,
        };
        let (name, held) = match (grants.find(wanted, place), &wanted.lease) {
            (Ok(grant), _) => (grant.name.clone(), grant.held.clone()),
            (Err(_), Some(lease)) => {
                let store = stores.connect(place).await?;
                (lease.name().clone(), Some((lease.clone(), store)))
            }
            (Err(error), None) => (wanted.default_name().filter(|_| bypass).ok_or(error)?, None),
        };
        let Some((lease, store)) = held else {
            let output = json!({"workflowId": name.id(), "state": "bypassed", "testMode": true});
            return Ok((output, None));
        };
        let state = match self.step {
            Step::KeepAlive(_) => self.renew(lease, store, grants).await?.as_str(),
            _ => {
                grants.holdings.forget(&lease);
                lease.release(&store).await?.as_str()
            }
        };
        Ok((json!({"workflowId": name.id(), "state": state}), None))
    }

    pub(super) fn is_release(&self) -> bool {
        matches!(self.step, Step::Release(_))
    }

    /// Without a store, the lock is bypassed.
    async fn check(
        &self,
        name: &LockName,
        place: &Place,
        store: Option<Store>,
        grants: &mut Grants,
    ) -> Result<(Json, Branch)> {
        let mut output =
            serde_json::json!({"workflowId": name.id(), "lastUpdate": local(SystemTime::now())});
        let mut held = None;
        if let Some(store) = store {
            let lock = Lock::in_namespace(&store, name.namespace(), name.id())?;
            let sent = Sent::now();
            match lock.ttl(self.ttl.unwrap_or(DEFAULT_TTL))?.check().await? {
                Check::Running(holder) => {
                    output["lastUpdate"] = local(holder.last_update().into()).into();
                    return Ok((output.into(), Branch::Running));
                }
                idle => held = idle.into_lease().map(|lease| (lease, store)),
            }
            if let Some((lease, store)) = held.clone() {
                grants.holdings.keep(lease, store, sent);
            }
        } else {
            output["testMode"] = true.into();
        }
        let lease = held.as_ref().map(|(lease, _)| lease);
        output["lease"] = serde_json::json!(lease);
        output["token"] = serde_json::json!(lease.map(Lease::token));
        let (name, place) = (name.clone(), place.clone());
        grants.taken.retain(|old| {
            old.name != name || old.place != place || (old.held.is_some() && held.is_none())
        });
        grants.taken.push(Grant { name, place, held });
        Ok((output.into(), Branch::Idle))
    }

    async fn renew(
        &self,
        lease: Lease,
        store: Store,
        grants: &mut Grants,
    ) -> Result<Renewal, Setback> {
        let ttl = self.ttl.unwrap_or(lease.ttl());
        let (lease, sent) = (lease.with_ttl(ttl)?, Sent::now());
        let renewal = lease.renew(&store).await?;
        require_renewed(&lease, renewal).map_err(Setback::Lost)?;
        grants.holdings.keep(lease, store, sent);
        Ok(renewal)
    }
}

impl Wanted {
    fn default_name(&self) -> Option<LockName> {
        let id = self
            .workflow_id
            .as_ref()
            .or(self.own_workflow_id.as_ref())?;
        LockName::new(self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE), id).ok()
    }

    fn matches(&self, grant: &Grant, place: &Place) -> bool {
        if let Some(wanted) = &self.lease {
            return grant
                .held
                .as_ref()
                .is_some_and(|(lease, _)| lease == wanted);
        }
        let fits = |wanted: &Option<String>, part| wanted.as_deref().is_none_or(|it| it == part);
        fits(&self.namespace, grant.name.namespace())
            && fits(&self.workflow_id, grant.name.id())
            && (!self.names_store || grant.place == *place)
    }
}

impl Grants {
    pub(crate) fn new(test_mode: bool) -> Self {
        Self {
            test_mode,
            taken: Vec::new(),
            holdings: Holdings::default(),
        }
    }

    /// The grants that protect the tasks from here on.
    pub(crate) fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// The one grant that matches or, of several, the one that the defaults name.
    fn find(&self, wanted: &Wanted, place: &Place) -> Result<&Grant> {
        let matches = |grant: &&Grant| wanted.matches(grant, place);
        let matching: Vec<_> = self.taken.iter().filter(matches).collect();
        let name = wanted.default_name();
        let is_default =
            |grant: &&Grant| Some(&grant.name) == name.as_ref() && grant.place == *place;
        match matching[..] {
            [] => Err(Error::invalid(
                "this execution has taken no such lock: give the lease of the check that took it",
            )),
            [only] => Ok(only),
            _ => matching.into_iter().find(is_default).ok_or_else(|| {
                Error::invalid(
                    "this execution has taken several locks: give namespace, workflow_id or lease",
                )
            }),
        }
    }

    /// Releases every lock, newest first. One that cannot be released ends with its TTL.
    pub(crate) async fn release_all(self) -> Result<()> {
        let mut outcome = Ok(());
        for (lease, store) in self.taken.into_iter().rev().filter_map(|grant| grant.held) {
            if let Err(error) = lease.release(&store).await {
                let name = lease.name();
                outcome =
                    Err(error.context(format_args!("the lock {name} may stay until its TTL ends")));
            }
        }
        outcome
    }
}

fn local(time: SystemTime) -> String {
    let time = jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX);
    let local = TimeZone::system().to_datetime(time);
    local.strftime("%Y/%m/%d %H:%M").to_string()
}
