//! The contract's operations, as requests.

use super::lane::Lane;
use super::link::{Link, Request};
use super::reply::Risk;
use super::streams;
use crate::protocol::{
    Address, BucketInfo, BucketName, Commit, Destroy, History, Maintain, Maintained, Open,
    Operated, Operation, Place,
};
use futures::stream::BoxStream;
use kv_core::backend::{
    Backend, Committed, ConnectionMonitor, Disruption, Reply, Scan, Subscription, Transaction,
};
use kv_core::{
    Access, Cursor, Entry, Filter, Info, Item, Maintenance, Options, Reclaimed, Result, Scope,
    StoreId,
};
use serde::Serialize;
use std::fmt;
use std::sync::Arc;

pub(super) struct Http {
    link: Arc<Link>,
    /// What each route of the bucket starts with.
    root: String,
    reads: Arc<Lane>,
    writes: Arc<Lane>,
}

impl Http {
    pub(super) async fn open(link: Link, options: &Options) -> Result<Self> {
        let (link, root) = (Arc::new(link), format!("/v1/{}/", options.get_bucket()));
        let [reads, writes] = [Risk::Read, Risk::Write]
            .map(|risk| Lane::new(link.clone(), format!("{root}batch"), risk));
        let backend = Self {
            link,
            root,
            reads,
            writes,
        };
        let may_write = options.get_access() != Access::ReadOnly;
        let open = Open {
            create: options.get_access() == Access::Create,
            history: (options.get_history().filter(|_| may_write)).map(History::from),
        };
        // Doing this twice is no different from doing it once.
        let request = backend.post("open", &open, Risk::Read)?.failing_fast();
        backend.link.ask::<BucketName>(&request).await?;
        Ok(backend)
    }

    fn path(&self, route: &str) -> String {
        [&self.root, route].concat()
    }

    fn post(&self, route: &str, body: &impl Serialize, risk: Risk) -> Result<Request> {
        Request::post(self.path(route), body, risk)
    }
}

impl Backend for Http {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::later(async move {
            let read = Operation::Read(Address::new(scope, key));
            match self.reads.run(read, key.len()).await? {
                Operated::Read(found) => found.parse(),
                _ => Err(self.reads.garbled()),
            }
        })
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            let lane = if transaction.writes() {
                &self.writes
            } else {
                &self.reads
            };
            let commit = Operation::Commit(Commit::new(scope, &transaction));
            let Operated::Commit(reply) = lane.run(commit, transaction.size()).await? else {
                return Err(lane.garbled());
            };
            let (committed, disruptions) = reply.parse().map_err(|_| lane.garbled())?;
            self.link.learned.note_disruptions(disruptions);
            Ok(committed)
        })
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        streams::scan(self.link.clone(), self.path("scan"), scan)
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(streams::watch(
            self.link.clone(),
            self.path("watch"),
            filter,
            after,
        ))
    }

    fn oldest(&self) -> Reply<'_, Cursor> {
        let request = Request::get(self.path("oldest"));
        Reply::later(async move { self.link.ask::<Place>(&request).await?.parse() })
    }

    fn id(&self) -> StoreId {
        self.link.learned.id()
    }

    fn disruptions(&self, _scope: &Scope) -> Vec<Disruption> {
        self.link.learned.disruptions()
    }

    fn may_forget_locks(&self) -> bool {
        self.link.learned.may_forget_locks()
    }

    fn ping(&self) -> Reply<'_, ()> {
        let request = Request::get(self.path("ping")).failing_fast();
        Reply::later(async move { self.link.ask::<BucketName>(&request).await.map(drop) })
    }

    fn connection(&self) -> Option<&ConnectionMonitor> {
        Some(&self.link.monitor)
    }

    fn info(&self) -> Reply<'_, Info> {
        Reply::later(async move {
            let request = Request::get(self.path("info"));
            let mut info = self.link.ask::<BucketInfo>(&request).await?.parse()?;
            let served = std::mem::replace(&mut info.backend, "http".to_owned());
            let details = [("server", self.link.name.clone()), ("serves", served)];
            info.details = details.map(|(name, fact)| (name.to_owned(), fact)).into();
            Ok(info)
        })
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        Reply::later(async move {
            let request = self.post("maintain", &Maintain::from(maintenance), Risk::Write)?;
            Ok(self.link.ask::<Maintained>(&request.long()).await?.into())
        })
    }

    fn destroy(&self) -> Reply<'_, ()> {
        Reply::later(async move {
            let request = self.post("destroy", &Destroy { yes: true }, Risk::Write)?;
            self.link.ask::<BucketName>(&request.long()).await.map(drop)
        })
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Http").field(&self.link.name).finish()
    }
}
