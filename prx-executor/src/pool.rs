//! The idle sandboxes of an executor.
//!
//! All sessions share one list in order of last use, which makes the capacity an LRU bound. A [`PoolKey`] keeps each
//! sandbox to its own session. The pool only stores sandboxes: whoever takes one must revalidate it. Taking and
//! returning the only sandbox of a session starts no task or timer, and makes no system call.

use crate::factory::{PreparedSandbox, SandboxRequirements};
use crate::session::Session;
use crate::sync::lock;
use prx_core::backend::SharedNetwork;
use rustix::process::{Resource, getrlimit};
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

/// Each idle sandbox holds two small processes and two descriptors.
const MAX_IDLE_SANDBOXES: usize = 1024;
/// A container costs megabytes, and time of the daemon's.
const MAX_IDLE_CONTAINERS: usize = 8;
/// How long a session's additional sandboxes stay unused before they are dropped.
const TRIM_DELAY: Duration = Duration::from_secs(5);

/// The calls that a pooled sandbox may serve.
#[derive(Clone)]
pub(crate) struct PoolKey {
    pub session: Arc<Session>,
    workspace: PathBuf,
    /// The network of the session's jobs, if the sandbox is on it.
    network: Option<Arc<SharedNetwork>>,
    /// A sandbox's descriptors work only in the runtime that registered them.
    runtime: runtime::Id,
}

impl PoolKey {
    pub fn new(session: Arc<Session>, workspace: PathBuf, network: Option<Arc<SharedNetwork>>) -> Self {
        Self { session, workspace, network, runtime: Handle::current().id() }
    }

    pub fn get_requirements(&self) -> SandboxRequirements<'_> {
        SandboxRequirements { network: self.network.as_deref(), ..SandboxRequirements::new(&self.workspace) }
    }

    /// Whether the session, or the last job on the network, has ended.
    fn is_expired(&self) -> bool {
        self.session.ended.is_cancelled()
            || self.network.as_ref().is_some_and(|network| !self.session.has_job_on(network))
    }
}

impl PartialEq for PoolKey {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.session, &other.session)
            && self.network.as_ref().map(Arc::as_ptr) == other.network.as_ref().map(Arc::as_ptr)
            && self.runtime == other.runtime
            && self.workspace.as_os_str() == other.workspace.as_os_str()
    }
}

/// A sandbox in the pool.
pub(crate) enum PooledSandbox {
    Idle(PreparedSandbox),
    /// A task is building or revalidating it, and gives up when this is dropped.
    Prewarming(oneshot::Receiver<PreparedSandbox>),
}

impl PooledSandbox {
    /// The sandbox, unless its task failed. Waiting for a half-built one is quicker than starting again.
    pub async fn wait_until_built(self) -> Option<PreparedSandbox> {
        match self {
            Self::Idle(prepared) => Some(prepared),
            Self::Prewarming(receiver) => receiver.await.ok(),
        }
    }
}

struct PoolEntry {
    key: PoolKey,
    sandbox: PooledSandbox,
    is_container: bool,
    insert_time: Instant,
}

#[derive(Default)]
struct PoolState {
    /// Least recently used first.
    entries: Vec<PoolEntry>,
    /// The runtime of the task that trims the pool, while there is one.
    trim_runtime: Option<runtime::Id>,
}

pub(crate) struct SandboxPool {
    state: Mutex<PoolState>,
    capacity: usize,
}

impl SandboxPool {
    /// A pool that leaves three quarters of the process's descriptors to running calls and to the program.
    pub fn new() -> Self {
        let descriptor_limit = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        Self::with_capacity((descriptor_limit.unwrap_or(usize::MAX) / 8).min(MAX_IDLE_SANDBOXES))
    }

    pub fn with_capacity(capacity: usize) -> Self {
        Self { state: Mutex::default(), capacity }
    }

    pub fn contains(&self, key: &PoolKey) -> bool {
        lock(&self.state).entries.iter().any(|entry| entry.key == *key)
    }

    /// Removes the most recently used sandbox for `key`, so that additional ones age and are trimmed.
    pub fn take_sandbox(&self, key: &PoolKey) -> Option<PooledSandbox> {
        let mut state = lock(&self.state);
        let index = state.entries.iter().rposition(|entry| entry.key == *key)?;
        Some(state.entries.remove(index).sandbox)
    }

    /// Stores `sandbox`, and evicts the least recently used one if the pool is full.
    pub fn insert_sandbox(self: &Arc<Self>, key: PoolKey, sandbox: PooledSandbox, is_container: bool) {
        let mut state = lock(&self.state);
        // Checked under the lock, so that `drop_expired_sandboxes` cannot miss the entry.
        if key.is_expired() {
            return;
        }
        let has_surplus = state.entries.iter().any(|entry| Arc::ptr_eq(&entry.key.session, &key.session));
        let runtime = key.runtime;
        let starts_trimming = has_surplus && state.trim_runtime.replace(runtime) != Some(runtime);
        state.entries.push(PoolEntry { key, sandbox, is_container, insert_time: Instant::now() });
        let evicted = self.find_eviction_index(&state.entries, is_container).map(|index| state.entries.remove(index));
        // Dropping a sandbox makes system calls, which other sessions should not wait for.
        drop(state);
        drop(evicted);
        if starts_trimming {
            tokio::spawn(trim_until_minimal(Arc::downgrade(self), runtime));
        }
    }

    fn find_eviction_index(&self, entries: &[PoolEntry], has_new_container: bool) -> Option<usize> {
        if has_new_container && entries.iter().filter(|entry| entry.is_container).count() > MAX_IDLE_CONTAINERS {
            return entries.iter().position(|entry| entry.is_container);
        }
        (entries.len() > self.capacity).then_some(0)
    }

    /// Drops the sandboxes of ended sessions, and those on the network of ended jobs.
    pub fn drop_expired_sandboxes(&self) {
        let expired: Vec<_> = lock(&self.state).entries.extract_if(.., |entry| entry.key.is_expired()).collect();
        drop(expired);
    }

    /// Drops the sandboxes that have been unused for [`TRIM_DELAY`], except each session's newest.
    /// Returns whether the task of `runtime` has to trim again.
    fn trim_sessions(&self, runtime: runtime::Id) -> bool {
        let mut state = lock(&self.state);
        let (mut sessions, mut trimmed) = (HashSet::new(), Vec::new());
        for index in (0..state.entries.len()).rev() {
            let entry = &state.entries[index];
            let is_newest = sessions.insert(Arc::as_ptr(&entry.key.session));
            if !is_newest && entry.insert_time.elapsed() >= TRIM_DELAY {
                trimmed.push(state.entries.remove(index));
            }
        }
        if state.entries.len() == sessions.len() {
            state.trim_runtime = None;
        }
        let continues = state.trim_runtime == Some(runtime);
        drop(state);
        continues
    }
}

/// Ends once no session has more than one idle sandbox, so an idle executor has no timer.
async fn trim_until_minimal(pool: Weak<SandboxPool>, runtime: runtime::Id) {
    loop {
        tokio::time::sleep(TRIM_DELAY).await;
        if !pool.upgrade().is_some_and(|pool| pool.trim_sessions(runtime)) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inserts a placeholder for a new session. The sender is closed once the pool has dropped it.
    fn insert_placeholder(pool: &Arc<SandboxPool>, is_container: bool) -> (PoolKey, oneshot::Sender<PreparedSandbox>) {
        let (key, (sender, receiver)) = (PoolKey::new(Arc::default(), "/work".into(), None), oneshot::channel());
        pool.insert_sandbox(key.clone(), PooledSandbox::Prewarming(receiver), is_container);
        (key, sender)
    }

    #[tokio::test]
    async fn a_full_pool_evicts_the_least_recently_used_sandbox() {
        let pool = Arc::new(SandboxPool::with_capacity(2));
        let [(first_key, first), (_, second)] = [(); 2].map(|()| insert_placeholder(&pool, false));
        let reused = pool.take_sandbox(&first_key).unwrap();
        pool.insert_sandbox(first_key, reused, false);

        let (_, third) = insert_placeholder(&pool, false);

        assert_eq!([first, second, third].map(|sender| sender.is_closed()), [false, true, false]);
    }

    #[tokio::test]
    async fn containers_have_a_lower_bound_of_their_own() {
        let pool = Arc::new(SandboxPool::with_capacity(100));
        let (_, other) = insert_placeholder(&pool, false);
        let containers: Vec<_> = (0..=MAX_IDLE_CONTAINERS).map(|_| insert_placeholder(&pool, true).1).collect();

        assert!(containers[0].is_closed());
        assert!(!other.is_closed() && !containers[1..].iter().any(oneshot::Sender::is_closed));
    }

    #[tokio::test]
    async fn a_sandbox_that_returns_after_its_session_ended_is_dropped() {
        let pool = Arc::new(SandboxPool::with_capacity(2));
        let (key, sender) = insert_placeholder(&pool, false);
        let running = pool.take_sandbox(&key).unwrap();
        key.session.ended.cancel();

        pool.insert_sandbox(key, running, false);

        assert!(sender.is_closed());
    }
}
