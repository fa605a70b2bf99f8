//! The async interface to the ledger, for reviewers and for calls that wait.

use super::approver::Answer;
use super::changes;
use super::watch::Watch;
use crate::ledger::{Decider, Filter, Ledger, LedgerError, LedgerStore, Page, Request, Result, SqliteStore, State};
use prx_core::Dirs;
use prx_workspace::staged::Changes;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// How many waiters read the ledger at once. Each would otherwise occupy a thread at every change.
const MAX_CONCURRENT_POLLS: usize = 2;

/// The requests of one state directory, whichever process made them. A clone is cheap.
///
/// Where a method takes an id, an unambiguous start of one will do, unless it says otherwise. Whoever holds this can
/// approve: never hand it to a tool.
#[derive(Debug, Clone)]
pub struct Approvals {
    dirs: Arc<Dirs>,
    ledger: Ledger,
    poll_permits: Arc<Semaphore>,
}

impl Approvals {
    /// The requests in the state directory of `dirs`. A reviewer needs no configuration and no workspace.
    pub fn new(dirs: impl Into<Arc<Dirs>>) -> Self {
        let dirs = dirs.into();
        let store = Arc::new(SqliteStore::new(&dirs.state));
        Self::with_store(dirs, store)
    }

    /// The requests in `store`. Staged changes stay in the state directory of `dirs`.
    pub fn with_store(dirs: Arc<Dirs>, store: Arc<dyn LedgerStore>) -> Self {
        Self { ledger: Ledger::with_store(store), dirs, poll_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_POLLS)) }
    }

    /// The home directory and prx's own directories.
    pub fn dirs(&self) -> &Dirs {
        &self.dirs
    }

    /// One page of requests, with their results.
    pub async fn list(&self, filter: Filter) -> Result<Page> {
        self.run_with_maintenance(move |ledger, _| ledger.list(&filter)).await
    }

    /// How many requests `filter` selects, on all pages.
    pub async fn count(&self, filter: Filter) -> Result<u64> {
        self.ledger.run_blocking(move |ledger| ledger.count(&filter)).await
    }

    /// One request.
    pub async fn show(&self, id: &str) -> Result<Request> {
        let id = id.to_owned();
        self.run_with_maintenance(move |ledger, _| ledger.show(&id)).await
    }

    /// The request with exactly this id. Check [`Request::agent`] before showing it to an agent.
    pub async fn get(&self, id: &str) -> Result<Option<Request>> {
        self.run_with_id(id, Ledger::get).await
    }

    /// Lets the call run, once. A staged call's changes are applied before this returns: its request is then done, or
    /// rejected if they could not be, with the reason in its last decision.
    pub async fn approve(&self, id: &str, decider: Decider) -> Result<Request> {
        self.approve_covering(id, decider, None).await
    }

    /// Lets the call run, and identical calls too until `time` has passed.
    pub async fn approve_for(&self, id: &str, decider: Decider, time: Duration) -> Result<Request> {
        self.approve_covering(id, decider, Some(time)).await
    }

    /// Ends the request without a run.
    pub async fn reject(&self, id: &str, decider: Decider) -> Result<Request> {
        let id = id.to_owned();
        self.run_with_maintenance(move |ledger, _| ledger.reject(&id, &decider)).await
    }

    /// Takes back a request that has not started, or an approval that still covers identical calls.
    pub async fn withdraw(&self, id: &str, decider: Decider) -> Result<Request> {
        let id = id.to_owned();
        self.run_with_maintenance(move |ledger, _| ledger.withdraw(&id, &decider)).await
    }

    /// Settles an `unknown` call. If it `ran`, repeats are told so; if not, it may start once more.
    pub async fn resolve(&self, id: &str, decider: Decider, ran: bool) -> Result<Request> {
        self.run_with_id(id, move |ledger, id| ledger.resolve(id, &decider, ran)).await
    }

    /// Records the `answer` of the reviewer `by`, unless another reviewer was first.
    pub async fn answer(&self, id: &str, by: &str, answer: Answer) -> Result<()> {
        let decider = Decider::new(by);
        let decided = match answer {
            Answer::Approve => self.approve(id, decider).await,
            Answer::ApproveFor(time) => self.approve_for(id, decider, time).await,
            Answer::Reject(reason) => self.reject(id, decider.because(reason)).await,
            Answer::Undecided => return Ok(()),
        };
        match decided {
            Ok(_) | Err(LedgerError::WrongState { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The changes that wait in a staged call's request; `None` for any other request, and once it is settled.
    /// [`Changes::diff`] and [`Changes::file`] read files, so they block.
    pub async fn changes(&self, request: &Request) -> Result<Option<Changes>> {
        let Some(change_id) = request.change.clone().filter(|_| !request.state.is_settled()) else { return Ok(None) };
        self.run_with_dirs(move |_, dirs| changes::open_changes(dirs, &change_id).map(Some)).await
    }

    /// Starts watching for changes.
    pub fn watch(&self) -> Watch {
        Watch::new(self.ledger.clone())
    }

    /// The request with exactly this id, once it is done, rejected or unknown, or else after `timeout`.
    pub async fn wait(&self, id: &str, timeout: Duration) -> Result<Option<Request>> {
        if !timeout.is_zero() {
            tokio::time::timeout(timeout, self.wait_until(id, State::is_settled)).await.unwrap_or(Ok(()))?;
        }
        self.get(id).await
    }

    /// Waits until the request with exactly this id is removed, or its state satisfies `is_expected`.
    pub async fn wait_until(&self, id: &str, is_expected: impl Fn(State) -> bool) -> Result<()> {
        let mut listener = self.ledger.subscribe();
        loop {
            let permit = self.poll_permits.acquire().await;
            if self.run_with_id(id, Ledger::get_state).await?.is_none_or(&is_expected) {
                return Ok(());
            }
            drop(permit);
            listener.wait_for_change().await;
        }
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Waits for an apply that is in progress, and finishes any that a dead process left.
    pub(crate) async fn finish_interrupted_applies(&self) -> Result<()> {
        if changes::has_unfinished_apply(&self.dirs) {
            self.run_with_dirs(changes::finish_interrupted_applies).await?;
        }
        Ok(())
    }

    /// Applies the approved changes of the request `id`, unless another process has.
    pub(crate) async fn apply_changes(&self, id: String) -> Result<()> {
        self.run_with_dirs(move |ledger, dirs| changes::apply_approved(ledger, dirs, &id)).await
    }

    async fn approve_covering(&self, id: &str, decider: Decider, duration: Option<Duration>) -> Result<Request> {
        let id = id.to_owned();
        self.run_with_maintenance(move |ledger, dirs| match ledger.show(&id)? {
            Request { id, change: Some(_), .. } if duration.is_none() => {
                changes::approve_and_apply(ledger, dirs, &id, &decider)
            }
            _ => ledger.approve(&id, &decider, duration),
        })
        .await
    }

    /// Runs `work`, after finishing interrupted applies and before deleting the changes of ended requests.
    async fn run_with_maintenance<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &Dirs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_with_dirs(|ledger, dirs| {
            if changes::has_unfinished_apply(dirs)
                && let Err(error) = changes::finish_interrupted_applies(ledger, dirs)
            {
                tracing::warn!("{error}");
            }
            let value = work(ledger, dirs);
            changes::delete_orphaned_changes(ledger, dirs);
            value
        })
        .await
    }

    async fn run_with_dirs<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger, &Dirs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dirs = Arc::clone(&self.dirs);
        self.ledger.run_blocking(move |ledger| work(ledger, &dirs)).await
    }

    async fn run_with_id<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&Ledger, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = id.to_owned();
        self.ledger.run_blocking(move |ledger| work(ledger, &id)).await
    }
}
