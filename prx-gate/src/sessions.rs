//! The sessions of one handle, and their end.

use prx_core::Tool;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Waker};
use std::time::Duration;
use tokio::runtime;

/// How long a drop outside any runtime waits for the tools.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

/// The sessions that calls through one handle have used.
pub(crate) struct Sessions {
    /// Sets this handle's sessions apart from those of others, whatever they are named.
    handle_id: u64,
    tools: Arc<[Arc<dyn Tool>]>,
    open_ids: Mutex<BTreeSet<String>>,
}

impl Sessions {
    pub(crate) fn new(tools: Arc<[Arc<dyn Tool>]>) -> Self {
        static NEXT_HANDLE_ID: AtomicU64 = AtomicU64::new(1);
        Self { handle_id: NEXT_HANDLE_ID.fetch_add(1, Ordering::Relaxed), tools, open_ids: Mutex::default() }
    }

    /// The id of the session `name`, or of the handle's own, which from now on has to be ended.
    pub(crate) fn enter(&self, name: Option<&str>) -> String {
        let id = self.format_id(name);
        self.lock_open_ids().insert(id.clone());
        id
    }

    pub(crate) async fn end(&self, name: &str) {
        let id = self.lock_open_ids().take(&self.format_id(Some(name)));
        end_sessions(Arc::clone(&self.tools), id.into_iter().collect()).await;
    }

    pub(crate) fn end_all(&self) -> impl Future<Output = ()> + use<> {
        end_sessions(Arc::clone(&self.tools), std::mem::take(&mut *self.lock_open_ids()))
    }

    fn format_id(&self, name: Option<&str>) -> String {
        name.map_or_else(|| self.handle_id.to_string(), |name| format!("{}:{name}", self.handle_id))
    }

    fn lock_open_ids(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.open_ids.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn end_sessions(tools: Arc<[Arc<dyn Tool>]>, sessions: BTreeSet<String>) {
    for session in &sessions {
        for tool in tools.iter() {
            tool.end_session(session).await;
        }
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        if self.lock_open_ids().is_empty() {
            return;
        }
        let mut ending = Box::pin(self.end_all());
        if let Ok(runtime) = runtime::Handle::try_current() {
            // A task spawned as `main` returns is never polled, so as much as can be done is done here.
            if ending.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                runtime.spawn(ending);
            }
        } else if let Ok(runtime) = runtime::Builder::new_current_thread().enable_all().build() {
            let _ = runtime.block_on(async { tokio::time::timeout(DROP_TIMEOUT, ending).await });
        }
    }
}
