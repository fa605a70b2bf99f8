//! What the executor knows of each session: its calls' timing, and the loopback networks of its running jobs.

use crate::sync::lock;
use prx_core::backend::SharedNetwork;
use prx_core::tool::CancellationToken;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::runtime;

/// A session with no call for this long is idle.
pub(crate) const IDLE_DELAY: Duration = Duration::from_millis(2);

/// One session. Its identity is its address, so a later session of the same name inherits nothing.
#[derive(Default)]
pub(crate) struct Session {
    pub ended: CancellationToken,
    pub activity: Mutex<SessionActivity>,
    /// One element for each running job that later calls may join, oldest first.
    job_networks: Mutex<Vec<Arc<SharedNetwork>>>,
}

/// What prewarming predicts the next call from.
#[derive(Default)]
pub(crate) struct SessionActivity {
    pub active_call_count: usize,
    pub last_call_end: Option<Instant>,
    /// The workspace of the last call that asked for prewarming.
    pub workspace: PathBuf,
    /// Whether that call ran in a container.
    pub uses_image: bool,
    /// Whether the last sandbox that was offered a reset declined it.
    pub has_single_use_sandboxes: bool,
    /// The runtime of the task that waits for the session to become idle.
    pub prewarm_runtime: Option<runtime::Id>,
}

/// Counts a call as active until it is dropped.
pub(crate) struct ActiveCall {
    session: Arc<Session>,
    /// Whether it came right after another call, as the next one then probably will.
    pub is_back_to_back: bool,
}

impl Drop for ActiveCall {
    fn drop(&mut self) {
        let mut activity = lock(&self.session.activity);
        activity.active_call_count -= 1;
        activity.last_call_end = Some(Instant::now());
    }
}

impl Session {
    pub fn begin_call(self: &Arc<Self>) -> ActiveCall {
        let mut activity = lock(&self.activity);
        activity.active_call_count += 1;
        let is_back_to_back = activity.last_call_end.is_some_and(|end| end.elapsed() < IDLE_DELAY);
        ActiveCall { session: Arc::clone(self), is_back_to_back }
    }

    /// The network that a new call joins.
    pub fn get_job_network(&self) -> Option<Arc<SharedNetwork>> {
        lock(&self.job_networks).first().cloned()
    }

    pub fn has_job_on(&self, network: &Arc<SharedNetwork>) -> bool {
        lock(&self.job_networks).iter().any(|other| Arc::ptr_eq(other, network))
    }

    pub fn add_job(&self, network: Arc<SharedNetwork>) {
        lock(&self.job_networks).push(network);
    }

    pub fn remove_job(&self, network: &Arc<SharedNetwork>) {
        let mut networks = lock(&self.job_networks);
        if let Some(index) = networks.iter().position(|other| Arc::ptr_eq(other, network)) {
            networks.remove(index);
        }
    }
}
