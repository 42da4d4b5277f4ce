//! Long random sequences of requests, compared with a model of the contract.
//!
//! A [`Case`] is played against the backend, which gives a trace of answers and a log of events.
//! The [`Reference`] then goes through the same requests and says what both should have been.

mod case;
mod player;
mod reference;
mod request;

use crate::context::Context;
use crate::failure::{Verdict, ensure_eq, fail};
use crate::rule::rules;
use crate::{Failure, Rule};
use case::Case;
use player::Recording;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use reference::Reference;
use std::time::Instant;

pub(crate) const RULES: &[Rule] = rules![model_random_sequences_and_their_events_match];

async fn model_random_sequences_and_their_events_match(cx: &Context) -> Verdict {
    let (seed, cases) = (cx.settings().seed, cx.settings().cases);
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    for number in 1..=cases {
        let case = match case::cases().new_tree(&mut runner) {
            Ok(tree) => tree.current(),
            Err(reason) => fail!("cannot make a case: {reason}"),
        };
        if let Err(failure) = check(cx, &case).await {
            let (case, failure) = shrink(cx, case, failure).await;
            return Err(failure.context(format_args!(
                "replay with KV_CONFORMANCE_SEED={seed} KV_CONFORMANCE_CASES={number}\n{case}\
                 the backend and the model differ"
            )));
        }
    }
    Ok(())
}

async fn check(cx: &Context, case: &Case) -> Verdict {
    cx.reset_watchdog();
    let Recording { trace, events } = player::play(cx, case).await?;
    let mut reference = Reference::new(events, cx.refuses_several_keys())?;
    for (request, answer) in trace {
        let wanted = reference.answer(&request);
        let wanted = wanted.map_err(|it| it.context(format_args!("{request:?}")))?;
        ensure_eq!(answer, wanted, "the answer to {request:?}");
    }
    reference.finish()
}

/// Leaves out ever shorter runs of steps while the case still fails, and while patience lasts.
///
/// Each try costs a new bucket, and proptest's own shrinking would need one for every step.
async fn shrink(cx: &Context, mut case: Case, mut failure: Failure) -> (Case, Failure) {
    let started = Instant::now();
    let mut run = case.steps.len();
    while run > 1 {
        run = run.div_ceil(2);
        let mut end = case.steps.len();
        while end > 0 && started.elapsed() < cx.settings().patience {
            let start = end.saturating_sub(run);
            let mut shorter = case.clone();
            shorter.steps.drain(start..end);
            if let Err(still) = check(cx, &shorter).await {
                (case, failure) = (shorter, still);
            }
            end = start;
        }
    }
    (case, failure)
}
