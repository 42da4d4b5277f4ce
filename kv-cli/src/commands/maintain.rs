use crate::exit::Outcome;
use crate::output::{Output, Record, counted};
use crate::settings::Settings;
use kv_core::{Access, Maintenance};

/// Remove expired entries and old history now
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Stores also do this by themselves as they are used.

Examples:
  kv maintain
  kv maintain --upgrade --store nats://localhost --bucket config")]
pub(crate) struct Maintain {
    /// Also take over a bucket that another tool created, changing its settings to ours
    #[arg(long)]
    upgrade: bool,
}

impl Maintain {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let maintenance = if self.upgrade {
            Maintenance::Upgrade
        } else {
            Maintenance::Routine
        };
        let reclaimed = settings
            .require(Access::Existing)
            .await?
            .maintain(maintenance)
            .await?;
        let record = Record::of("expired", reclaimed.expired)
            .with("events", reclaimed.events)
            .with("upgraded", reclaimed.upgraded);
        let expired = counted(reclaimed.expired, "expired entry", "expired entries");
        let events = counted(reclaimed.events, "old event", "old events");
        let upgraded = reclaimed.upgraded.then_some("upgraded the bucket; ");
        let upgraded = upgraded.unwrap_or_default();
        output.answer(
            record,
            format_args!("{upgraded}removed {expired} and {events}"),
        )
    }
}
