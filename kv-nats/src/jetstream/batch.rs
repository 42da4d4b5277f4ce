//! The last message of every subject under a filter, in one request.

use super::{Delivery, Stream};
use crate::record::header_pairs;
use async_nats::Message;
use futures::StreamExt;
use serde_json::json;
use tokio::time::Instant;

const BATCH_BYTES: usize = 2 << 20;
const END_OF_BATCH: u16 = 204;

impl Stream {
    /// It is `None` unless the answer is known to be whole. The server refuses more than 1,024
    /// subjects, and any copy of the stream may answer.
    pub(crate) async fn last_of_each(&self, filter: &str, until: Instant) -> Option<Vec<Delivery>> {
        let session = self.link.connected(until).await.ok()?;
        let (client, generation) = (&session.client, session.generation());
        let subject = format!("{}.DIRECT.GET.{}", self.api, self.name);
        let filter = [&self.prefix, filter].concat();
        let request = json!({"multi_last": [filter], "max_bytes": BATCH_BYTES}).to_string();
        let exchange = async {
            let inbox = client.new_inbox();
            let mut replies = client.subscribe(inbox.clone()).await.ok()?;
            let sent = client.publish_with_reply(subject.clone(), inbox, request.into());
            sent.await.ok()?;
            let mut batch = Vec::<Delivery>::new();
            loop {
                let reply = replies.next().await?;
                // Each reply names the one before it, so that none can go missing unnoticed.
                let previous = batch.last().map_or(0, |it| it.record.sequence);
                let follows = number(&reply, "Nats-Last-Sequence") == Some(previous);
                match reply.status.map(|status| status.as_u16()) {
                    None if follows => batch.push(self.delivery(reply)?),
                    Some(END_OF_BATCH) if follows => {
                        return (number(&reply, "Nats-Num-Pending")? == 0).then_some(batch);
                    }
                    Some(404) if previous == 0 => {
                        return (reply.description? == "No Results").then_some(batch);
                    }
                    _ => return None,
                }
            }
        };
        let batch = session.wait(&subject, generation, until, exchange);
        batch.await.ok()?
    }

    fn delivery(&self, reply: Message) -> Option<Delivery> {
        let subject = header(&reply, "Nats-Subject")?.strip_prefix(&self.prefix)?;
        Some(Delivery {
            subject: subject.to_owned(),
            value_bytes: reply.payload.len() as u64,
            pending: 0,
            record: self.direct_record(reply)?,
        })
    }
}

fn header<'a>(reply: &'a Message, wanted: &str) -> Option<&'a str> {
    header_pairs(reply.headers.as_ref()).find_map(|(name, text)| (name == wanted).then_some(text))
}

fn number(reply: &Message, name: &str) -> Option<u64> {
    header(reply, name)?.parse().ok()
}
