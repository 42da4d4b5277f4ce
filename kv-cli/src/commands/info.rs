use crate::exit::{Outcome, Status};
use crate::output::{Output, Record};
use crate::settings::Settings;
use kv_connect::BackendKind;
use kv_core::limits::{MAX_ID_BYTES, MAX_KEY_BYTES};
use kv_core::{Access, HistoryLimits, Scope};
use std::time::SystemTime;

/// Show the backend, its version, its limits, and how it can lose data
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kv info
  kv info --store nats://localhost --json")]
pub(crate) struct Info;

impl Info {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let (store, info) = match settings.connect(Access::ReadOnly).await? {
            Ok(store) => (store.clone(), Some(store.info().await?)),
            Err(_) => (settings.empty_store().await?, None),
        };
        let exists = info.is_some();
        let backend = BackendKind::of(&settings.url()?)?.to_string();
        let info = info.unwrap_or_else(|| kv_core::Info::new(backend, SystemTime::now().into()));
        let instance = store.scope(Scope::instance());
        let facts = Record::of("backend", &info.backend)
            .with("server_version", &info.server_version)
            .with("format_version", info.format_version)
            .with("bucket", store.bucket().as_str())
            .with("exists", exists)
            .with("instance", instance.scope().id())
            .with("store_id", exists.then(|| store.id().to_string()))
            .with("now", info.now);
        let own_limit = store.options().get_max_value_bytes();
        let value_bytes = own_limit.min(info.max_value_bytes.unwrap_or(own_limit));
        let limits = Record::of("key_bytes", MAX_KEY_BYTES)
            .with("id_bytes", MAX_ID_BYTES)
            .with("value_bytes", value_bytes)
            .with("history_events", info.history.map(HistoryLimits::events))
            .with("history_bytes", info.history.map(HistoryLimits::bytes));
        if output.is_json() {
            let record = facts.with("limits", limits).with("details", &info.details);
            return output.confirm(record.with("warnings", &info.warnings));
        }
        let limits = (limits.labelled()).map(|(name, limit)| (format!("max {name}"), limit));
        let warnings = (info.warnings.into_iter()).map(|warning| ("warning".to_owned(), warning));
        for (name, fact) in (facts.labelled().chain(info.details)).chain(limits.chain(warnings)) {
            output.line(format_args!("{:<19} {fact}", name.replace('_', " ")))?;
        }
        Ok(Status::DONE)
    }
}
