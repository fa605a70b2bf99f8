//! What can go wrong with the audit log.

use super::record::VERSION;
use std::io;
use std::path::PathBuf;

/// Why the log cannot be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    /// A file or directory of the log failed.
    #[error(
        "cannot {action} the audit log at {path:?}: {cause}; \
         fix that, or set PRX_STATE_DIR to a directory of your own with free space"
    )]
    Io {
        /// The step that failed.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// Another process holds the lock for longer than the caller can wait.
    #[error("the audit log is locked by another process; resume or end the one that `lslocks` lists for {path:?}")]
    Locked {
        /// The lock file.
        path: PathBuf,
    },
    /// A later prx wrote the log.
    #[error("the audit log {path:?} has format {version}, and this prx knows only {VERSION}; upgrade prx")]
    NewerVersion {
        /// The file.
        path: PathBuf,
        /// The version that it states.
        version: u32,
    },
}

impl AuditError {
    /// Whether a later attempt may succeed.
    pub(crate) fn is_lock_contention(&self) -> bool {
        matches!(self, Self::Locked { .. })
    }
}
