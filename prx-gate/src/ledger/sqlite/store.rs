//! Transactions on the local files.

use super::database::Database;
use super::notifier::ChangeNotifier;
use super::statements::SqliteTransaction;
use crate::audit::AuditLog;
use crate::ledger::error::Result;
use crate::ledger::store::{ChangeListener, LedgerStore, TransactionBody};
use prx_core::file_lock::LockWait;
use std::path::PathBuf;

/// The store in one state directory. It logs requests and decisions to the audit log there.
#[derive(Debug)]
pub struct SqliteStore {
    database: Database,
    /// Holds the liveness locks, and is touched to notify listeners.
    lock_path: PathBuf,
    notifier: ChangeNotifier,
    audit_log: AuditLog,
}

impl SqliteStore {
    /// The store in `state_dir`. Nothing is opened or created yet.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        let state_dir = state_dir.into();
        let lock_path = state_dir.join("ledger.lock");
        let notifier = ChangeNotifier::new(lock_path.clone());
        Self { audit_log: AuditLog::new(&state_dir), database: Database::new(state_dir), lock_path, notifier }
    }
}

impl LedgerStore for SqliteStore {
    fn read(&self, wait: &LockWait, body: TransactionBody<'_>) -> Result<()> {
        self.database.read(wait, |sql| body(&SqliteTransaction::new(sql, &self.lock_path, &self.audit_log))).map(drop)
    }

    fn write(&self, wait: &LockWait, body: TransactionBody<'_>) -> Result<()> {
        let ((), unsynced) =
            self.database.write(wait, |sql| body(&SqliteTransaction::new(sql, &self.lock_path, &self.audit_log)))?;
        if let Some(unsynced) = unsynced {
            self.notifier.notify();
            unsynced.sync()?;
        }
        Ok(())
    }

    fn subscribe(&self) -> ChangeListener {
        self.notifier.subscribe()
    }
}
