//! One round: a new bucket, new clients, each of the target's faults, and a last look at the data.

use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use kv_core::{Cursor, ErrorKind, Filter, HistoryLimits, Store};
use tokio::runtime::Handle;

use crate::client::{
    self, Caller, Plan, Session, WORKERS, Watcher, keys, lister, patiently, teller,
};
use crate::clock::TICK;
use crate::crew::{Crew, Host};
use crate::deployment::{CLIENTS, Deployment};
use crate::history::{Journal, Record, Request, Strike};
use crate::losses::Losses;
use crate::nemesis::Nemesis;
use crate::{Fault, History, Moment, Rule, Safety, Target};

/// The deadline of the auditor, which is not under test.
const AUDIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Round<'a> {
    pub(crate) target: Target,
    pub(crate) safety: Safety,
    pub(crate) faults: Vec<Fault>,
    pub(crate) deployment: &'a Deployment,
    pub(crate) runtime: &'a Handle,
    pub(crate) seed: u64,
    /// Requests a second, over all clients.
    pub(crate) rate: u32,
    /// Where the journals go.
    pub(crate) folder: &'a Path,
}

impl Round<'_> {
    /// Plays the round with clients in processes of `program`, or for memory in tasks.
    pub(crate) fn play(&self, program: &Path) -> Result<History> {
        let plan = self.plan();
        // Some rounds keep few events, so that the store trims its history while it is struck.
        let short_history = self.seed % 3 == 2;
        let events = if short_history { 500 } else { 2_000_000 };
        let options = (plan.options()?).history(HistoryLimits::new(events, 1 << 30));
        let journal = Arc::new(Journal::create(self.folder, "auditor")?);
        if short_history {
            journal.record(&Record::ShortHistory)?;
        }
        if self.target == Target::Memory {
            let store = self.runtime.block_on(client::open(&plan.url, &options))?;
            return self.play_in_tasks(&store, journal);
        }

        // The auditor lets go of the store meanwhile, so that it sweeps and shelters nothing.
        let (since, cursor) = self.runtime.block_on(async {
            let options = options.timeout(AUDIT_TIMEOUT);
            prepare(&client::open(&plan.url, &options).await?).await
        })?;
        let host = Host::Processes {
            program,
            wrong_clocks: self.target.has_server(),
        };
        self.strike_all(host, &plan, &journal)?;
        let options = plan.options()?.timeout(AUDIT_TIMEOUT);
        let store = self.runtime.block_on(client::open(&plan.url, &options))?;
        let audited = audit(&store, journal.clone(), plan.origin, since, &cursor);
        self.runtime.block_on(audited)?;
        self.deployment.settle(&plan.bucket)?;
        let destroyed = self.runtime.block_on(patiently(|| store.clone().destroy()));
        destroyed.context("cannot remove the bucket")?;
        History::load(self.folder)
    }

    /// Plays the round with clients that are tasks, and share `store`.
    pub(crate) fn play_in_tasks(&self, store: &Store, journal: Arc<Journal>) -> Result<History> {
        let plan = self.plan();
        let (since, cursor) = self.runtime.block_on(prepare(store))?;
        self.strike_all(Host::Tasks(store), &plan, &journal)?;
        let audited = audit(store, journal.clone(), plan.origin, since, &cursor);
        self.runtime.block_on(audited)?;
        History::load(self.folder)
    }

    fn plan(&self) -> Plan {
        let ticks = Duration::from_secs(1).div_duration_f32(TICK) as u32;
        Plan {
            name: String::new(),
            url: self.deployment.url(0) + self.target.query(self.safety),
            bucket: format!("round{}", self.seed),
            folder: self.folder.into(),
            seed: self.seed,
            origin: Moment::now(),
            burst: self.rate.div_ceil(ticks * WORKERS * CLIENTS as u32),
        }
    }

    fn strike_all(&self, host: Host<'_>, plan: &Plan, journal: &Journal) -> Result<()> {
        let mut rng = Rng::with_seed(self.seed);
        let mut faults = self.faults.clone();
        rng.shuffle(&mut faults);
        let mut nemesis = Nemesis {
            deployment: self.deployment,
            bucket: &plan.bucket,
            rng: rng.fork(),
        };
        let mut losses = Losses::new(self.target, self.deployment, journal);
        let query = self.target.query(self.safety);
        let mut crew = Crew::start(host, self.deployment, self.runtime, plan.clone(), query)?;
        crew.probe()?;
        self.deployment.settle(&plan.bucket)?;
        for fault in faults {
            losses.keep_all()?;
            sleep(Duration::from_millis(rng.u64(200..1000)));
            let began = Moment::now();
            (nemesis.strike(fault, &mut crew)).with_context(|| format!("during {fault:?}"))?;
            journal.record(&Record::Fault(Strike {
                fault,
                began,
                healed: Moment::now(),
            }))?;
            losses.note(fault)?;
            (self.deployment.settle(&plan.bucket))
                .and_then(|()| crew.probe())
                .with_context(|| format!("after {fault:?}"))?;
        }
        crew.finish()
    }
}

/// Readies the bucket, and gives the cursor from which the round's events can be replayed.
async fn prepare(store: &Store) -> Result<(Moment, Cursor)> {
    patiently(|| lister::prepare(store)).await?;
    patiently(|| teller::prepare(store)).await?;
    let watch = patiently(|| store.watch(Filter::all())).await?;
    Ok((Moment::now(), watch.cursor().clone()))
}

/// Reads every key, which shows a write that was lost after its key retired, and replays the events.
async fn audit(
    store: &Store,
    journal: Arc<Journal>,
    origin: Moment,
    since: Moment,
    cursor: &Cursor,
) -> Result<()> {
    let session = Session {
        name: "auditor".into(),
        store: store.clone(),
        journal,
        timeout: AUDIT_TIMEOUT,
    };
    match patiently(|| teller::find_tear(store)).await {
        Ok(Some(evidence)) => session.report(Rule::Atomic, evidence)?,
        Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error.into()),
        _ => {}
    }
    let mut caller = Caller::new(&session, 0);
    for address in keys::all(Moment::now().since(origin), &keys::scopes()?) {
        let read = caller.insist(|_| (address.clone(), Request::Get)).await?;
        if !read.is_answer() {
            return Ok(());
        }
    }
    let watcher = Watcher::new(caller, Rng::new()).resuming(since, cursor)?;
    watcher.catch_up().await
}
