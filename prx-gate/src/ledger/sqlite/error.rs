//! SQLite's errors as the ledger's.

use crate::audit::AuditError;
use crate::ledger::error::LedgerError;
use rusqlite::ErrorCode;
use std::path::{Path, PathBuf};

impl LedgerError {
    /// Whether a later attempt may succeed.
    pub(super) fn is_lock_contention(&self) -> bool {
        matches!(self, Self::Locked { .. } | Self::Audit(AuditError::Locked { .. }))
    }

    /// Fills in the path, which an error from SQLite does not know.
    pub(super) fn with_path(mut self, database: &Path) -> Self {
        if let Self::Locked { path }
        | Self::Damaged { path, .. }
        | Self::Newer { path, .. }
        | Self::Storage { path, .. } = &mut self
            && path.as_os_str().is_empty()
        {
            database.clone_into(path);
        }
        self
    }
}

impl From<rusqlite::Error> for LedgerError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed) => {
                Self::Locked { path: PathBuf::new() }
            }
            // The statements are fixed, so a missing table or a value of the wrong type is damage too.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) | None => {
                Self::damaged(error)
            }
            Some(_) => Self::storage(Path::new(""), error),
        }
    }
}
