//! Telling the client that a long call is alive.

use prx_core::text::truncate_for_display;
use prx_core::tool::Event;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
const TAIL_BYTES: usize = 512;

/// The last thing that happened in a call.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<Mutex<Vec<u8>>>);

impl Progress {
    pub fn observe(&self, event: Event<'_>) {
        if let Event::Output(bytes) = event {
            let mut tail = self.tail();
            tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
    }

    /// Says this until there is output.
    pub fn say(&self, message: &str) {
        *self.tail() = format!("{message}\n").into_bytes();
    }

    /// Sends the seconds so far and the last line, for as long as it is polled.
    pub async fn report(&self, peer: &Peer<RoleServer>, token: ProgressToken) -> Infallible {
        let start = Instant::now();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let report = ProgressNotificationParam::new(token.clone(), start.elapsed().as_secs() as f64);
            let _ = peer.notify_progress(report.with_message(self.last_line())).await;
        }
    }

    fn last_line(&self) -> String {
        let tail = self.tail();
        let text = String::from_utf8_lossy(&tail);
        truncate_for_display(text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default())
    }

    fn tail(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_is_kept_across_chunks_and_shown_escaped() {
        let progress = Progress::default();
        for chunk in [&[b'x'; 5000][..], b"\n10%\r2", b"0%\x1b\n\n"] {
            progress.observe(Event::Output(chunk));
        }
        assert_eq!(progress.last_line(), r"20%\u{1b}");
        assert!(progress.tail().len() <= TAIL_BYTES);
    }
}
