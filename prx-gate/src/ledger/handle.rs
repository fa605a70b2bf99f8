//! The handle on a ledger, which opens transactions on its store.

use super::error::{LedgerError, Result};
use super::sqlite::SqliteStore;
use super::store::{ChangeListener, LedgerStore};
use super::transaction::Transaction;
use prx_core::blocking::run_blocking;
use prx_core::file_lock::{LOCK_TIMEOUT, LockWait};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The state machine of one store. A clone shares the store.
#[derive(Debug, Clone)]
pub struct Ledger {
    store: Arc<dyn LedgerStore>,
    lock_wait: LockWait,
}

impl Ledger {
    /// The local ledger in `state_dir`. Nothing is opened or created yet.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self::with_store(Arc::new(SqliteStore::new(state_dir)))
    }

    /// The ledger in `store`.
    pub fn with_store(store: Arc<dyn LedgerStore>) -> Self {
        Self { store, lock_wait: LockWait::new(LOCK_TIMEOUT) }
    }

    /// A handle on the same store, whose operations wait for its locks as `lock_wait` says.
    #[must_use]
    pub fn with_lock_wait(&self, lock_wait: LockWait) -> Self {
        Self { store: Arc::clone(&self.store), lock_wait }
    }

    pub(super) fn with_lock_timeout(&self, timeout: Duration) -> Self {
        self.with_lock_wait(self.lock_wait.with_timeout(timeout))
    }

    /// See [`LedgerStore::subscribe`].
    pub fn subscribe(&self) -> ChangeListener {
        self.store.subscribe()
    }

    /// Runs `work` off the runtime's threads, since it may wait for a lock or for the disk.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ledger = self.clone();
        run_blocking(move || work(&ledger)).await.map_err(|error| LedgerError::Internal { cause: error.to_string() })?
    }

    /// Runs `work` on one snapshot. `None` if there is no ledger yet.
    pub(super) fn read<T>(&self, mut work: impl FnMut(&Transaction<'_>) -> Result<T>) -> Result<Option<T>> {
        let mut value = None;
        self.store.read(&self.lock_wait, &mut |store| {
            value = Some(work(&Transaction::new(store))?);
            Ok(())
        })?;
        Ok(value)
    }

    /// Runs `work` as the only writer. What it changed is durable when this returns.
    pub(super) fn write<T>(&self, mut work: impl FnMut(&Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut value = None;
        self.store.write(&self.lock_wait, &mut |store| {
            // The value of an attempt that was rolled back can hold a liveness lock.
            value = None;
            value = Some(work(&Transaction::new(store))?);
            Ok(())
        })?;
        value.ok_or_else(|| LedgerError::Internal { cause: "the store did not run the transaction".to_owned() })
    }
}
