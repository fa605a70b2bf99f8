//! Tracking whether a connection waits for its client, and can therefore be evicted.

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// How long a client may take to send its next request before its connection can be evicted.
const GRACE_PERIOD: Duration = Duration::from_millis(500);
/// Each byte of a request body or a response extends the grace period at this rate.
const MIN_BYTES_PER_SECOND: f64 = (512 << 10) as f64;

/// The state that a connection shares with the accept loop.
pub(super) struct Activity {
    /// When the connection becomes evictable. `None` while the server works on its request.
    eviction_time: Mutex<Option<Instant>>,
    eviction_request: Notify,
}

impl Activity {
    pub fn new() -> Self {
        Self { eviction_time: Mutex::new(Some(Instant::now() + GRACE_PERIOD)), eviction_request: Notify::new() }
    }

    pub fn mark_busy(&self) {
        *self.lock_eviction_time() = None;
    }

    /// Records that the client must now read `response_bytes`, and then send its next request.
    pub fn mark_responding(&self, response_bytes: u64) {
        *self.lock_eviction_time() = Some(Instant::now() + GRACE_PERIOD + compute_transfer_time(response_bytes));
    }

    /// Returns the time since which the connection has been evictable, if it is.
    pub fn get_evictable_since(&self) -> Option<Instant> {
        self.lock_eviction_time().filter(|time| *time <= Instant::now())
    }

    pub fn request_eviction(&self) {
        self.eviction_request.notify_one();
    }

    /// Returns when eviction is requested and the connection is still evictable. The connection's own task polls this,
    /// so no request can start between the check and the close.
    pub async fn wait_for_eviction(&self) {
        loop {
            self.eviction_request.notified().await;
            if self.get_evictable_since().is_some() {
                return;
            }
        }
    }

    fn lock_eviction_time(&self) -> MutexGuard<'_, Option<Instant>> {
        self.eviction_time.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn compute_transfer_time(byte_count: u64) -> Duration {
    Duration::from_secs_f64(byte_count as f64 / MIN_BYTES_PER_SECOND)
}

/// A request body that makes its connection evictable while a handler waits for overdue data.
pub(super) struct TrackedBody {
    body: Incoming,
    activity: Arc<Activity>,
    eviction_time: Instant,
}

impl TrackedBody {
    pub fn new(body: Incoming, activity: Arc<Activity>) -> Self {
        Self { body, activity, eviction_time: Instant::now() + GRACE_PERIOD }
    }
}

impl Body for TrackedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let poll = Pin::new(&mut self.body).poll_frame(context);
        if let Poll::Ready(Some(Ok(frame))) = &poll {
            // The cap keeps a fast start from paying for a long stall.
            let extended = self.eviction_time + compute_transfer_time(frame.data_ref().map_or(0, Bytes::len) as u64);
            self.eviction_time = extended.min(Instant::now() + GRACE_PERIOD);
        }
        *self.activity.lock_eviction_time() = poll.is_pending().then_some(self.eviction_time);
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
