use crate::context::Context;
use crate::failure::Verdict;
use crate::{Failure, Fixture, Settings};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use std::any::Any;
use std::panic::AssertUnwindSafe;

type Test = fn(&Context) -> LocalBoxFuture<'_, Verdict>;

/// One test of the suite. [`run`](crate::run) checks them all; this is for other harnesses.
#[derive(Debug, Clone, Copy)]
pub struct Rule {
    name: &'static str,
    test: Test,
}

impl Rule {
    pub(crate) const fn new(name: &'static str, test: Test) -> Self {
        Self { name, test }
    }

    /// Every test.
    pub fn all() -> impl Iterator<Item = Self> {
        crate::rules::GROUPS.iter().copied().flatten().copied()
    }

    /// The rule's id and a sentence, as in `w5_delete_says_whether_the_key_existed`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Runs the test in scratch buckets, and removes them whatever the result.
    ///
    /// It blocks, on a Tokio runtime of its own, so it must not be called from async code.
    pub fn check(&self, fixture: &Fixture, settings: &Settings) -> Result<(), Failure> {
        self.check_until(fixture, settings, std::future::pending())
    }

    /// Like [`Self::check`], but `interrupted` ends the test early.
    pub(crate) fn check_until(
        &self,
        fixture: &Fixture,
        settings: &Settings,
        interrupted: impl Future<Output = ()>,
    ) -> Verdict {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;
        let cx = Context::new(fixture.clone(), settings.clone());
        let verdict = runtime.block_on(async {
            let verdict = tokio::select! {
                biased;
                () = interrupted => Err(Failure::new("interrupted")),
                verdict = without_panic((self.test)(&cx)) => verdict,
                stuck = cx.watchdog() => stuck,
            };
            verdict.and(without_panic(cx.clean_up()).await)
        });
        // A backend that is stuck in a blocking call must not hold up the report.
        runtime.shutdown_timeout(settings.patience);
        verdict
    }
}

async fn without_panic(test: impl Future<Output = Verdict>) -> Verdict {
    let caught = AssertUnwindSafe(test).catch_unwind().await;
    caught.unwrap_or_else(|panic| Err(Failure::new(format!("panicked: {}", text_of(&*panic)))))
}

fn text_of(panic: &dyn Any) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or_else(|| panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message")
}

/// Lists tests, each an `async fn(&Context) -> Verdict` whose name starts with its rule's id.
macro_rules! rules {
    ($($test:ident),+ $(,)?) => {
        &[$($crate::Rule::new(stringify!($test), |cx| Box::pin($test(cx)))),+]
    };
}

pub(crate) use rules;
