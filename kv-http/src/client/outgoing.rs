use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

/// A request's body, which either the connection or the sender takes, and never both.
///
/// The server acts on no request without its body. So a write whose body was taken back is certain
/// never to be applied, wherever the request got stuck.
#[derive(Clone)]
pub(super) struct Outgoing {
    bytes: Arc<Mutex<Option<Bytes>>>,
    length: u64,
}

impl Outgoing {
    pub(super) fn new(bytes: Bytes) -> Self {
        Self {
            length: bytes.len() as u64,
            bytes: Arc::new(Mutex::new(Some(bytes))),
        }
    }

    /// Tells whether the connection had yet to take it.
    pub(super) fn take_back(&self) -> bool {
        self.bytes.lock().take().is_some()
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        // A body that falls short of its stated length makes hyper close the connection.
        let bytes = self.bytes.lock().take();
        self.length = 0;
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.length == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length)
    }
}
