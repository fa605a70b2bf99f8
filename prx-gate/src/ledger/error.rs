//! What can go wrong with the ledger.

use super::state::State;
use crate::audit::AuditError;
use prx_core::text::truncate_for_display;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub(crate) type Result<T> = std::result::Result<T, LedgerError>;

/// Why the ledger did not do what was asked. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// No entry has this id.
    #[error("there is no request `{}`; `prx approvals list` shows the open ones", truncate_for_display(id))]
    NotFound {
        /// The id as it was given.
        id: String,
    },
    /// More than one id starts this way.
    #[error("more than one request starts with `{}`; give more of the id", truncate_for_display(id))]
    Ambiguous {
        /// The id as it was given.
        id: String,
    },
    /// The entry is past the point where this can be done.
    #[error("request {id} cannot be {requested}: {reason}")]
    WrongState {
        /// The entry.
        id: String,
        /// Its state.
        state: State,
        /// What was asked for, such as `approved`.
        requested: &'static str,
        /// What happened to it instead.
        reason: String,
    },
    /// The key belongs to another call.
    #[error(
        "the key `{}` was used for a call with another tool, other arguments or another workspace ({id}); \
         give each distinct call a key of its own",
        truncate_for_display(key)
    )]
    KeyReused {
        /// The key.
        key: String,
        /// The entry that has it.
        id: String,
    },
    /// A key, a call or a decision is malformed or too large.
    #[error("{0}")]
    Invalid(String),
    /// The changes of a staged call cannot be read or applied.
    #[error("{0}")]
    Changes(String),
    /// Another process holds the database.
    #[error("the ledger {path:?} is locked by another program; close that program and try again")]
    Locked {
        /// The database.
        path: PathBuf,
    },
    /// The database is not what prx wrote.
    #[error(
        "the ledger {path:?} is damaged: {cause}; restore it from a backup, \
         or move it away to start an empty one, which knows none of the keys used so far"
    )]
    Damaged {
        /// The database.
        path: PathBuf,
        /// What is wrong.
        cause: String,
    },
    /// A later prx wrote the database.
    #[error("the ledger {path:?} has format {version}, which is newer than this prx knows; upgrade prx")]
    Newer {
        /// The database.
        path: PathBuf,
        /// The version that it states.
        version: i64,
    },
    /// The disk is full or failed, or the files are out of reach.
    #[error("cannot use the ledger {path:?}: {cause}; check that its directory is yours and that its disk is not full")]
    Storage {
        /// The file.
        path: PathBuf,
        /// The system's or SQLite's error.
        cause: String,
    },
    /// prx has a bug.
    #[error("the ledger failed: {cause}; this is a bug in prx, so please report it")]
    Internal {
        /// What went wrong.
        cause: String,
    },
    /// The request or decision could not be logged, so it was not made.
    #[error(transparent)]
    Audit(#[from] AuditError),
}

impl LedgerError {
    pub(super) fn storage(path: &Path, cause: impl Display) -> Self {
        Self::Storage { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn damaged(cause: impl Display) -> Self {
        Self::Damaged { path: PathBuf::new(), cause: truncate_for_display(&cause.to_string()) }
    }
}

impl From<serde_json::Error> for LedgerError {
    fn from(error: serde_json::Error) -> Self {
        Self::damaged(error)
    }
}
