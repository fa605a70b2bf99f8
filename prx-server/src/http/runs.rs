//! The calls that this server runs: for a client that waits, or because a request that it holds was approved.

use prx_core::tool::Event;
use prx_core::{Status, ToolCall, ToolResult};
use prx_shell::approvals::{Filter, LedgerError, Request, State};
use prx_shell::{CallOptions, Registry, Wait};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The pause after the ledger has failed. Clients are told the cause by their own requests.
const RETRY_TIME: Duration = Duration::from_secs(1);

/// A call as a client makes it.
pub(super) struct Order {
    pub call: ToolCall,
    pub agent: String,
    pub key: Option<String>,
    pub workspace: Option<PathBuf>,
}

pub(super) struct Runs {
    registry: Registry,
    /// The name under which requests are held. It lasts across restarts, and is apart for each workspace.
    holder: String,
    turns: Semaphore,
    tasks: TaskTracker,
    stopping: CancellationToken,
    cancel_all: CancellationToken,
    /// The approved requests that have a task.
    resumed: Mutex<HashSet<String>>,
    /// What stops the run of each request.
    running: Mutex<HashMap<String, CancellationToken>>,
    failed_to_start: Notify,
    /// Counts the changes to the ledger.
    changes: watch::Sender<u64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runs {
    pub fn new(registry: Registry, stopping: CancellationToken) -> Self {
        Self {
            holder: format!("prx serve in {}", registry.workspace().display()),
            turns: Semaphore::new(registry.config().server.max_concurrent_calls),
            registry,
            tasks: TaskTracker::new(),
            stopping,
            cancel_all: CancellationToken::new(),
            resumed: Mutex::default(),
            running: Mutex::default(),
            failed_to_start: Notify::new(),
            changes: watch::Sender::new(0),
        }
    }

    /// Makes the call without waiting for a reviewer. `None` if the server stopped before its turn came.
    ///
    /// Dropping the future, as a client's disconnect does, stops only a call that has no key and no request.
    /// `room` stands for the memory that the order takes, and so lasts as long as the call does.
    pub async fn make(self: &Arc<Self>, order: Order, room: OwnedSemaphorePermit) -> Option<ToolResult> {
        let client_left = CancellationToken::new();
        let _present = client_left.clone().drop_guard();
        let runs = Arc::clone(self);
        let task = self.tasks.spawn(async move {
            let _room = room;
            let Order { call, agent, key, workspace } = order;
            let client_left = if key.is_some() { CancellationToken::new() } else { client_left };
            let _turn = client_left.run_until_cancelled(runs.turn()).await??;
            let run = Run::new(&runs);
            let mut options = run.options(&agent).holder(&runs.holder).caller(&agent).agent(agent).wait(Wait::No);
            (options.key, options.workspace) = (key, workspace);
            let abandon = async {
                client_left.cancelled().await;
                run.started_without_request.cancelled().await;
                run.cancel.cancel();
                std::future::pending().await
            };
            tokio::select! {
                biased;
                result = runs.registry.call_with(call, options) => Some(result),
                never = abandon => never,
            }
        });
        let broke = |error| Some(ToolResult::failed(Status::Unknown, format!("the call broke off: {error}")));
        task.await.unwrap_or_else(broke)
    }

    async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.stopping.run_until_cancelled(self.turns.acquire()).await?.ok()
    }

    /// Runs each held request once it is approved, by whichever interface, until the server stops.
    pub async fn start_approved_calls(self: &Arc<Self>) {
        let watching = async {
            loop {
                if let Err(error) = self.watch_ledger().await {
                    tracing::warn!("cannot watch the ledger, so approved calls do not start: {error}");
                }
                tokio::time::sleep(RETRY_TIME).await;
            }
        };
        self.stopping.run_until_cancelled(watching).await;
    }

    async fn watch_ledger(self: &Arc<Self>) -> Result<(), LedgerError> {
        let approvals = self.registry.approvals();
        let approved = Filter { states: vec![State::Approved], holder: Some(self.holder.clone()), ..Filter::open() };
        let mut watch = approvals.watch();
        loop {
            watch.changed().await?;
            self.changes.send_modify(|count| *count += 1);
            // One page is enough: each start is a change, which brings the next.
            for Request { id, agent, .. } in approvals.list(approved.clone()).await?.requests {
                if lock(&self.resumed).insert(id.clone()) {
                    self.tasks.spawn(Arc::clone(self).resume(id, agent));
                }
            }
        }
    }

    async fn resume(self: Arc<Self>, id: String, agent: String) {
        if let Some(_turn) = self.turn().await {
            let run = Run::new(&self);
            let result = self.registry.resume(&id, run.options(&agent)).await;
            if matches!(result.status, Status::SandboxError | Status::Denied) {
                self.failed_to_start.notify_waiters();
            }
        }
        lock(&self.resumed).remove(&id);
    }

    /// Returns when an approved call next fails to start, which leaves its state as it was.
    pub fn next_failure(&self) -> Notified<'_> {
        self.failed_to_start.notified()
    }

    /// The number of changes to the ledger that this server has seen.
    pub fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }

    /// Stops the run of the request `id`. False if this server has none.
    pub fn cancel(&self, id: &str) -> bool {
        lock(&self.running).get(id).inspect(|cancel| cancel.cancel()).is_some()
    }

    pub fn cancel_all(&self) {
        self.cancel_all.cancel();
    }

    /// Waits until nothing runs.
    pub async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// One call, which can be cancelled by the id of its request for as long as this lives.
struct Run<'a> {
    runs: &'a Arc<Runs>,
    cancel: CancellationToken,
    request: Arc<OnceLock<String>>,
    started_without_request: CancellationToken,
}

impl<'a> Run<'a> {
    fn new(runs: &'a Arc<Runs>) -> Self {
        let cancel = runs.cancel_all.child_token();
        Self { runs, cancel, request: Arc::default(), started_without_request: CancellationToken::new() }
    }

    /// Each agent's token is one session.
    fn options(&self, agent: &str) -> CallOptions {
        // A background job keeps the observer, and must not keep the server alive through it.
        let (runs, cancel) = (Arc::downgrade(self.runs), self.cancel.clone());
        let (request, started_without_request) = (self.request.clone(), self.started_without_request.clone());
        let observe = move |event: Event<'_>| match event {
            Event::Started { approval_id: Some(id) } => {
                if let Some(runs) = runs.upgrade() {
                    lock(&runs.running).insert(request.get_or_init(|| id.to_owned()).clone(), cancel.clone());
                }
            }
            Event::Started { approval_id: None } => started_without_request.cancel(),
            _ => {}
        };
        let mut options = CallOptions::new().session(agent).cancel(self.cancel.clone()).observer(observe);
        options.stays_beneath = true;
        options
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.request.get() {
            lock(&self.runs.running).remove(id);
        }
    }
}
