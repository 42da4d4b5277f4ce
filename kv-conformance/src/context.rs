use crate::failure::{Verdict, fail};
use crate::{Failure, Fixture, Settings};
use kv_core::{Bucket, Options, Store, StoreId};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A test that takes this many times the patience is stuck.
const WAITS_PER_TEST: u32 = 20;

/// What one test works with: its scratch buckets, and waits that end.
pub(crate) struct Context {
    fixture: Fixture,
    settings: Settings,
    /// Starts the name of each of the test's buckets.
    stem: String,
    opened: RefCell<BTreeSet<Bucket>>,
    /// An in-process store lasts only as long as a handle on it.
    anchor: RefCell<Option<Store>>,
    started: Cell<Instant>,
}

impl Context {
    pub(crate) fn new(fixture: Fixture, settings: Settings) -> Self {
        Self {
            fixture,
            settings,
            stem: format!("conformance-{:016x}", StoreId::random().get()),
            opened: RefCell::default(),
            anchor: RefCell::default(),
            started: Cell::new(Instant::now()),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn secrets(&self) -> &[String] {
        self.fixture.secrets()
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.fixture.is_durable()
    }

    pub(crate) fn refuses_several_keys(&self) -> bool {
        !self.fixture.takes_several_keys()
    }

    /// Fails once the test has taken too long. Nothing else bounds a listing or a maintenance run.
    pub(crate) async fn watchdog(&self) -> Verdict {
        let limit = self.settings.patience * WAITS_PER_TEST;
        while self.started.get().elapsed() < limit {
            sleep_until(self.started.get() + limit).await;
        }
        fail!("the test is stuck: it did not end within {limit:?}")
    }

    /// Gives the test all its time anew.
    pub(crate) fn reset_watchdog(&self) {
        self.started.set(Instant::now());
    }

    /// A new, independent handle on the test's main bucket, which lasts until the test ends.
    pub(crate) async fn open(&self) -> Verdict<Store> {
        let store = self.open_with(self.options("")?).await?;
        let mut anchor = self.anchor.borrow_mut();
        anchor.get_or_insert_with(|| store.clone());
        Ok(store)
    }

    /// Options for the scratch bucket whose name ends in `suffix`. The main bucket has none.
    pub(crate) fn options(&self, suffix: &str) -> Verdict<Options> {
        let bucket = Bucket::new(format!("{}{suffix}", self.stem))?;
        Ok(self.options_for(bucket))
    }

    fn options_for(&self, bucket: Bucket) -> Options {
        Options::new()
            .bucket(bucket)
            .timeout(self.settings.patience)
    }

    /// Like [`Self::open`], but nothing else keeps the handle alive.
    pub(crate) async fn open_with(&self, options: Options) -> Verdict<Store> {
        let opened = self.try_open(options).await?;
        opened.map_err(|error| Failure::from(error).context("cannot open the store"))
    }

    /// Like [`Self::open_with`], but a refusal is no failure.
    pub(crate) async fn try_open(&self, options: Options) -> Verdict<kv_core::Result<Store>> {
        self.remove_at_the_end(&options);
        let opening = self.fixture.open(options);
        self.within("the store to open", opening).await
    }

    pub(crate) fn remove_at_the_end(&self, options: &Options) {
        let bucket = options.get_bucket().clone();
        self.opened.borrow_mut().insert(bucket);
    }

    /// Removes a bucket before the test ends.
    pub(crate) async fn destroy(&self, store: Store) -> Verdict {
        let bucket = store.bucket().clone();
        self.within("the bucket to go", store.destroy()).await??;
        self.opened.borrow_mut().remove(&bucket);
        Ok(())
    }

    /// Removes every bucket that was opened.
    pub(crate) async fn clean_up(&self) -> Verdict {
        self.anchor.take();
        let mut verdict = Ok(());
        for bucket in self.opened.take() {
            let options = self.options_for(bucket.clone());
            let removed = async { self.destroy(self.open_with(options).await?).await }.await;
            let named = |it: Failure| it.context(format_args!("bucket {bucket} may be left over"));
            verdict = verdict.and(removed.map_err(named));
        }
        verdict
    }

    /// Awaits `future`, or fails with "gave up waiting for `what`".
    pub(crate) async fn within<F: IntoFuture>(&self, what: &str, future: F) -> Verdict<F::Output> {
        let patience = self.settings.patience;
        match timeout(patience, future).await {
            Ok(output) => Ok(output),
            Err(_) => fail!("gave up waiting for {what} after {patience:?}"),
        }
    }

    /// Asks until the answer is yes.
    pub(crate) async fn eventually(
        &self,
        what: &str,
        mut holds: impl AsyncFnMut() -> Verdict<bool>,
    ) -> Verdict {
        let asking = async {
            while !holds().await? {
                sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        self.within(what, asking).await?
    }

    /// Repeats an attempt, while patience lasts, until one takes no longer than `bound`.
    ///
    /// A busy machine only ever adds time, so the best attempt is the one that shows the backend.
    pub(crate) async fn best_of(
        &self,
        mut attempt: impl AsyncFnMut() -> Verdict<Duration>,
        bound: Duration,
        what: &str,
    ) -> Verdict {
        let started = Instant::now();
        let mut best = attempt().await?;
        while best > bound {
            if started.elapsed() > self.settings.patience {
                fail!("{what} took {best:?} at best; the bound is {bound:?}");
            }
            best = best.min(attempt().await?);
        }
        Ok(())
    }
}
