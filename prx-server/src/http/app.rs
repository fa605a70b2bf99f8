//! The state that all request handlers share.

use super::body::UploadBudget;
use super::runs::Runs;
use super::tokens::Tokens;
use prx_shell::Registry;
use prx_shell::approvals::Approvals;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// The total body size of all running and queued calls. Further calls wait for capacity.
const MAX_TOTAL_BODY_BYTES: usize = 128 << 20;

pub(super) struct App {
    pub registry: Registry,
    pub tokens: Tokens,
    pub runs: Arc<Runs>,
    /// The remaining capacity for the bodies of calls, one permit per byte.
    pub body_bytes: Arc<Semaphore>,
    pub uploads: UploadBudget,
    /// Cancelled when the server stops accepting calls.
    pub stopping: CancellationToken,
}

impl App {
    pub fn new(registry: Registry, tokens: Tokens) -> Self {
        let (body_bytes, stopping) = (Arc::new(Semaphore::new(MAX_TOTAL_BODY_BYTES)), CancellationToken::new());
        let runs = Arc::new(Runs::new(registry.clone(), stopping.clone()));
        Self { registry, tokens, runs, body_bytes, uploads: UploadBudget::new(), stopping }
    }

    pub fn approvals(&self) -> &Approvals {
        self.registry.approvals()
    }

    /// The output of `future`, or `None` if `timeout` elapses or the server stops first.
    pub async fn run_with_timeout<T>(&self, timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(tokio::time::timeout(timeout, future)).await?.ok()
    }
}
