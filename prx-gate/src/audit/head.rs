//! The head file: where the chain ends, and the lock on the log.

use super::error::AuditError;
use super::line;
use super::log::map_io_error;
use super::record::VERSION;
use serde::{Deserialize, Serialize};
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// The head always has this size, so that one write inside one disk sector replaces it. Truncating the file, or
/// renaming another over it, would make ext4 flush it.
const HEAD_BYTES: usize = 256;

/// The state of the chain after the last complete append.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Head {
    v: u32,
    /// The number of the oldest line that rotation has not dropped.
    pub first: u64,
    /// The number of the last line; 0 when there is none.
    pub seq: u64,
    /// The hash of the last line.
    pub hash: String,
    /// The size of `audit.jsonl`. While it is right, an append need not read the log.
    pub size: u64,
}

impl Default for Head {
    fn default() -> Self {
        Self { v: VERSION, first: 1, seq: 0, hash: "0".repeat(line::HASH_DIGITS), size: 0 }
    }
}

impl Head {
    pub fn next_seq(&self) -> u64 {
        self.seq.saturating_add(1)
    }
}

/// The head file, locked until this is dropped.
pub(crate) struct LockedHead {
    file: File,
    path: PathBuf,
}

impl LockedHead {
    pub(super) fn try_lock(file: File, path: PathBuf) -> Result<Self, AuditError> {
        match file.try_lock() {
            Ok(()) => Ok(Self { file, path }),
            Err(TryLockError::WouldBlock) => Err(AuditError::Locked { path }),
            Err(TryLockError::Error(error)) => Err(map_io_error("lock", &path)(error)),
        }
    }

    /// The head, or `None` if the file is new or damaged.
    pub(super) fn read(&self) -> Result<Option<Head>, AuditError> {
        let mut buffer = [0; 16 * HEAD_BYTES];
        let length = self.file.read_at(&mut buffer, 0).map_err(map_io_error("read", &self.path))?;
        match serde_json::from_slice::<Head>(&buffer[..length]) {
            Ok(head) if head.v == VERSION && line::is_hash(&head.hash) => Ok(Some(head)),
            _ => line::refuse_newer(&buffer[..length], &self.path).map(|()| None),
        }
    }

    pub(super) fn write(&self, head: &Head) -> Result<(), AuditError> {
        let mut buffer = [b' '; HEAD_BYTES];
        buffer[HEAD_BYTES - 1] = b'\n';
        serde_json::to_writer(&mut buffer[..], head)
            .map_err(io::Error::from)
            .and_then(|()| self.file.write_all_at(&buffer, 0))
            .map_err(map_io_error("write", &self.path))
    }

    /// Drops whatever a damaged file holds.
    pub(super) fn clear(&self) -> Result<(), AuditError> {
        self.file.set_len(0).map_err(map_io_error("write", &self.path))
    }
}

impl Drop for LockedHead {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread forked meanwhile shares the lock.
        let _ = self.file.unlock();
    }
}
