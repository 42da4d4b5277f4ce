//! Whether a stream takes transactions of several keys.

use crate::jetstream::{Attempt, Fault};
use crate::shard::Shard;
use kv_core::{Error, ErrorKind};
use tokio::time::Instant;

impl Shard {
    pub(crate) fn require_sound_batches(&self) -> Attempt<()> {
        let facts = self.facts();
        if facts.has_sound_batches() {
            return Ok(());
        }
        let [major, minor, _] = facts.server;
        Err(needs(format!(
            "NATS 2.15, 2.14.4 or 2.12.14, and the bucket is on an earlier {major}.{minor}: upgrade \
             the server"
        )))
    }

    /// Refuses unless the stream can have atomic batches, and switches them on for a writer.
    pub(super) async fn require_batches(&self, writes: bool, until: Instant) -> Attempt<()> {
        self.require_sound_batches()?;
        let facts = self.facts();
        if !facts.is_deep() || (facts.label.is_none() && !facts.config.allow_atomic) {
            return Err(needs(
                "a bucket of ours with deep history: use another scope than the cluster's, or \
                 take the bucket over with `kv maintain --upgrade`",
            ));
        } else if facts.config.allow_atomic || !writes {
            return Ok(());
        }
        // The server was upgraded, or a stock client's update has dropped the setting.
        let allow = |_: &_, config: &mut serde_json::Value| config["allow_atomic"] = true.into();
        match self.reconfigure(until, allow).await {
            Err(fault) if fault.kind() == ErrorKind::PermissionDenied => {
                return Err(needs(format!(
                    "allow_atomic on the stream, and {}",
                    Error::from(fault)
                )));
            }
            updated => updated?,
        };
        match self.facts().config.allow_atomic {
            true => Ok(()),
            false => Err(needs(
                "allow_atomic, which the bucket's server does not keep",
            )),
        }
    }
}

fn needs(what: impl std::fmt::Display) -> Fault {
    let message = format!("nothing was written: a transaction of several keys needs {what}");
    Error::new(ErrorKind::Unsupported, message).into()
}
