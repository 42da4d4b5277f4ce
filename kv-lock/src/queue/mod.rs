//! The queue, which only decides whose turn it is.
//!
//! Each waiter watches one thing: the ticket before its own or, once it is first, the lock. So a
//! hand-over wakes two waiters however many there are. The tickets are listed only when one goes
//! out of turn. Each renewal of the ticket doubles as a look, in case an event is lost.

mod heir;
mod place;
mod seen;
mod ticket;

use crate::record::{Claim, is_outage};
use crate::{Guard, Lock};
pub(crate) use heir::{Bequest, bequeath};
use kv_core::Result;
use kv_core::backend::Backoff;
use place::Place;
use seen::Seen;
pub(crate) use ticket::Leaving;
use tokio::sync::Notify;

/// Queues for the lock until it is granted or `stop` is notified. It rides out outages.
pub(crate) async fn wait(lock: &Lock, stop: &Notify) -> Result<Option<Guard>> {
    let (mut place, mut seen) = (None, Seen::default());
    let mut backoff = Backoff::for_outage();
    let ending = loop {
        let outage = match advance(lock, &mut place, &mut seen).await {
            Ok(Some(claim)) => {
                let departure = place.and_then(|mut place| place.ticket.leave());
                return Ok(Some(Guard::new(claim, departure)));
            }
            Ok(None) => None,
            Err(error) if is_outage(&error) => Some(error),
            Err(error) => break Err(error),
        };
        let rest = async {
            match (&outage, &mut place) {
                (Some(error), _) => {
                    tracing::warn!(%error, lock = %lock.name, "still waiting for the lock");
                    backoff.pause().await;
                }
                (None, Some(place)) => place.sleep(lock, &mut seen, &mut backoff).await,
                (None, None) => {}
            }
        };
        tokio::select! {
            biased;
            () = stop.notified() => break outage.map_or(Ok(None), Err),
            () = rest => {}
        }
    };
    if let Some(place) = place {
        place.leave().await;
    }
    ending
}

/// Moves up the queue as far as is possible now, joining at the back if we have no place in it.
async fn advance(lock: &Lock, place: &mut Option<Place>, seen: &mut Seen) -> Result<Option<Claim>> {
    if let Some(held) = place
        && !held.ticket.refresh().await?
    {
        // Whatever took the ticket may have taken a grant too.
        seen.doubt();
        *place = None;
    }
    let place = match place {
        Some(place) => place,
        None => place.insert(Place::join(lock).await?),
    };
    place.advance(lock, seen).await
}
