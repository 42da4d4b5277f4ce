use super::deployment::most_telling;
use super::refusal::Refusal;
use super::{Node, field, unexpected};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kv_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use redis::Value;
use std::sync::Arc;
use std::time::Duration;

/// How long the other sentinels get, once one has answered.
const GRACE: Duration = Duration::from_millis(100);

/// The sentinels that watch one primary.
pub(crate) struct Sentinels {
    sentinels: Vec<Arc<Node>>,
    name: String,
    /// The last primary that they named. Before the first, it holds only the settings for one.
    primary: Mutex<(Option<Address>, Arc<Node>)>,
}

type Address = (String, u16);

impl Sentinels {
    pub(super) fn new(sentinels: Vec<Arc<Node>>, name: String, settings: Arc<Node>) -> Self {
        Self {
            sentinels,
            name,
            primary: Mutex::new((None, settings)),
        }
    }

    /// Asks every sentinel, and believes the one that knows of the latest failover.
    pub(super) async fn primary(&self) -> Result<Arc<Node>> {
        let asking = self.sentinels.iter().map(|sentinel| self.ask(sentinel));
        let mut asking: FuturesUnordered<_> = asking.collect();
        let mut errors = Vec::new();
        let mut best = loop {
            match asking.next().await {
                Some(Ok(answer)) => break answer,
                Some(Err(error)) => errors.push(error),
                None => return Err(most_telling(errors).context("no sentinel named the primary")),
            }
        };
        let mut others = std::pin::pin!(asking.take_until(tokio::time::sleep(GRACE)));
        while let Some(answer) = others.next().await {
            best = answer.ok().filter(|it| it.0 > best.0).unwrap_or(best);
        }

        let (_, address) = best;
        let mut primary = self.primary.lock();
        if primary.0.as_ref() != Some(&address) {
            let node = primary.1.sibling(&address.0, address.1).primary_only();
            *primary = (Some(address), Arc::new(node));
        }
        Ok(primary.1.clone())
    }

    /// One sentinel's configuration epoch, and its idea of the primary.
    async fn ask(&self, sentinel: &Node) -> Result<(u64, Address)> {
        let mut commands = redis::pipe();
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            commands.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let replies = sentinel.ask(&commands).await.map_err(|error| {
            if error.kind() != ErrorKind::PermissionDenied {
                return error;
            }
            error.context("sentinels take the URL's sentinel_username and sentinel_password")
        })?;
        match replies.as_slice() {
            [_, Value::Nil] => Err(Error::invalid(format!(
                "the sentinel at {} knows no primary called {:?}",
                sentinel.name(),
                self.name
            ))),
            [_, Value::ServerError(error)] => Err(Refusal::of(error, sentinel.name()).into_error()),
            [details, address] => {
                let epoch = field(details, "config-epoch").and_then(|it| it.parse().ok());
                let address = redis::from_redis_value_ref(address).map_err(|_| unexpected())?;
                Ok((epoch.unwrap_or(0), address))
            }
            _ => Err(unexpected()),
        }
    }
}
