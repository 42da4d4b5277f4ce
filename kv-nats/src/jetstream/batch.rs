//! The last message of each of many subjects, at one instant and in one request.

use super::{Delivery, Stream};
use crate::record::header;
use serde_json::json;
use tokio::time::Instant;

const BATCH_BYTES: usize = 5 << 20;
const END_OF_BATCH: u16 = 204;

impl Stream {
    /// It is `None` unless the answer is known to be whole. The server refuses more than 1,024
    /// subjects, and any copy of the stream may answer. An empty answer may be a mirror's.
    /// Messages after `up_to` do not count.
    pub(crate) async fn last_of_each(
        &self,
        filters: &[&str],
        up_to: Option<u64>,
        until: Instant,
    ) -> Option<Vec<Delivery>> {
        let mut inbox = self.link.inbox(until).await.ok()?;
        let filters = Vec::from_iter(filters.iter().map(|it| [&self.prefix, *it].concat()));
        let request = json!({"multi_last": filters, "max_bytes": BATCH_BYTES, "up_to_seq": up_to.unwrap_or(0)}).to_string();
        let posted = inbox.post(self.direct_subject(), None, request.into(), until);
        posted.await.ok()?;
        let mut batch = Vec::<Delivery>::new();
        loop {
            let reply = inbox.next(until).await.ok()?;
            let number = |name| header(&reply, name)?.parse::<u64>().ok();
            // Each reply names the one before it, so that none can go missing unnoticed.
            let previous = batch.last().map_or(0, |it| it.record.sequence);
            let follows = number("Nats-Last-Sequence") == Some(previous);
            match reply.status.map(|status| status.as_u16()) {
                None if follows => batch.push(self.direct_delivery(reply)?),
                Some(END_OF_BATCH) if follows && previous > 0 => {
                    return (number("Nats-Num-Pending")? == 0).then_some(batch);
                }
                _ => return None,
            }
        }
    }
}
