use crate::exit::{Failure, Outcome};
use crate::output::{Output, Record, counted};
use crate::parse;
use crate::settings::Settings;
use kv_core::{Access, HistoryLimits, Maintenance, Reclaimed, Store};

/// Remove expired entries and old history now, or set the history's bounds
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Stores also clean up by themselves as they are used. `kv info` shows the bounds.

Examples:
  kv maintain
  kv maintain --max-events 1000000 --max-bytes 512MiB
  kv delete leaked-token && kv maintain --drop-history
  kv maintain --upgrade --store nats://localhost --bucket config")]
pub(crate) struct Maintain {
    /// Also take over a bucket that another tool created, changing its settings to ours
    #[arg(long)]
    upgrade: bool,
    /// Remove every past value for good; cursors and checkpoints that are behind then lag
    #[arg(long)]
    drop_history: bool,
    /// From now on, keep this many events, for all the bucket's clients
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=parse::MAX_AMOUNT))]
    max_events: Option<u64>,
    /// From now on, keep this many bytes of events, such as 1000000, 500MB or 64MiB
    #[arg(long, value_name = "N", value_parser = parse::bytes)]
    max_bytes: Option<u64>,
}

impl Maintain {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let mut store = settings.require(Access::Existing).await?;
        let mut done = Reclaimed::default();
        // Only a bucket of ours has bounds to set, so an upgrade comes first.
        if self.upgrade {
            done = store.maintain(Maintenance::Upgrade).await?;
        }
        let bounds = self.bounds(&store).await?;
        if let Some(bounds) = bounds {
            let options = store.options().clone().history(bounds);
            store = settings.builder()?.options(options).open().await?;
        }
        let removed = store.maintain(match self.drop_history {
            true => Maintenance::DropHistory,
            false => Maintenance::Routine,
        });
        let removed = removed.await?;
        done.expired += removed.expired;
        done.events += removed.events;
        report(&done, bounds, output)
    }

    /// The new bounds, if any are given. One that is not given stays.
    async fn bounds(&self, store: &Store) -> Outcome<Option<HistoryLimits>> {
        if self.max_events.is_none() && self.max_bytes.is_none() {
            return Ok(None);
        }
        let current = store.info().await?.history.ok_or_else(|| {
            Failure::bad_input("another tool created this bucket: add --upgrade to take it over")
        })?;
        Ok(Some(HistoryLimits::new(
            self.max_events.unwrap_or(current.events()),
            self.max_bytes.unwrap_or(current.bytes()),
        )))
    }
}

fn report(done: &Reclaimed, bounds: Option<HistoryLimits>, output: &mut Output) -> Outcome {
    let record = Record::of("expired", done.expired)
        .with("events", done.events)
        .with("upgraded", done.upgraded);
    let upgraded = if done.upgraded {
        "upgraded the bucket; "
    } else {
        ""
    };
    let expired = counted(done.expired, "expired entry", "expired entries");
    let events = counted(done.events, "old event", "old events");
    let mut text = format!("{upgraded}removed {expired} and {events}");
    if let Some(bounds) = bounds {
        let events = counted(bounds.events(), "event", "events");
        text += &format!(
            "; the history now keeps {events} and {} bytes",
            bounds.bytes()
        );
    }
    output.answer(record, text)
}
