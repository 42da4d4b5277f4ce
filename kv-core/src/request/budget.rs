//! Makes a tight loop over ready replies yield, so that it cannot starve tasks such as lock renewal.
//!
//! A turn of Tokio's scheduler costs as much as fifty gets in memory, and its budget allows 128
//! units between two turns. So several requests share a unit.

use std::cell::Cell;
use std::task::{Context, Poll, ready};
use tokio::task::coop;

/// That is a yield about every half millisecond.
const REQUESTS_PER_UNIT: u8 = 8;

thread_local! {
    /// How many more requests the last unit pays for.
    static PAID: Cell<u8> = const { Cell::new(0) };
}

/// Pays for one request.
#[inline]
pub(super) fn spend(cx: &mut Context<'_>) -> Poll<()> {
    let paid = match PAID.get() {
        0 => ready!(buy(cx)),
        paid => paid,
    };
    PAID.set(paid - 1);
    Poll::Ready(())
}

#[inline(never)]
fn buy(cx: &mut Context<'_>) -> Poll<u8> {
    ready!(coop::poll_proceed(cx)).made_progress();
    Poll::Ready(REQUESTS_PER_UNIT)
}

/// Uses up the current unit. A watch spends one for each commit that it reads, and on the writer's
/// thread it would fall behind commits that cost less.
pub(crate) fn forfeit() {
    PAID.set(0);
}
