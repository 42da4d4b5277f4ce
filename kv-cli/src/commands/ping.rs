use crate::exit::Outcome;
use crate::output::{Output, Record};
use crate::settings::Settings;
use kv_core::Access;

/// Check that the store answers
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exits 69 if it does not. A bucket that does not exist yet is no failure.

Examples:
  kv ping --store redis://localhost --timeout 1s")]
pub(crate) struct Ping;

impl Ping {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let store = settings.connect(Access::ReadOnly).await?.ok();
        if let Some(store) = &store {
            store.ping().await.map_err(|error| settings.blame(error))?;
        }
        let (bucket, exists) = (settings.bucket()?.to_string(), store.is_some());
        let record = Record::of("ok", true).with("bucket", &bucket);
        let text = match exists {
            true => "ok".to_owned(),
            false => format!("ok, but there is no bucket {bucket:?} yet"),
        };
        output.answer(record.with("exists", exists), text)
    }
}
