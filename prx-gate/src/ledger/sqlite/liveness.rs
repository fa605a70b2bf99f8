//! Distinguishing a live call from a dead one.
//!
//! Whoever runs an entry holds a lock on the byte of `ledger.lock` that has the entry's number. The kernel drops the
//! lock when the process dies, and none survives a reboot, so no process id, clock or heartbeat is involved. The locks
//! belong to an open file and not to a process, which tells the calls of one process apart.

use crate::ledger::error::{LedgerError, Result};
use crate::ledger::store::LivenessLock;
use nix::fcntl::{FcntlArg, fcntl};
use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The lock on the byte of one entry.
#[derive(Debug)]
pub(super) struct ByteLock {
    file: File,
    seq: i64,
}

impl ByteLock {
    pub(super) fn acquire(path: &Path, seq: i64) -> Result<Self> {
        let acquire = || {
            let file = open_lock_file(path)?;
            // A shared lock, since the last holder of this number may not have released it yet.
            fcntl(&file, FcntlArg::F_OFD_SETLK(&build_byte_lock(libc::F_RDLCK, seq)))?;
            Ok(Self { file, seq })
        };
        acquire().map_err(|error: io::Error| LedgerError::storage(path, error))
    }
}

impl LivenessLock for ByteLock {}

impl Drop for ByteLock {
    fn drop(&mut self) {
        // Closing would not unlock it while a forked child still has the descriptor.
        let _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&build_byte_lock(libc::F_UNLCK, self.seq)));
    }
}

pub(super) fn is_live(path: &Path, seq: i64) -> Result<bool> {
    let mut lock = build_byte_lock(libc::F_WRLCK, seq);
    let outcome = open_lock_file(path).and_then(|file| Ok(fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock))?));
    outcome.map(|_| i32::from(lock.l_type) != libc::F_UNLCK).map_err(|error| LedgerError::storage(path, error))
}

pub(super) fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn build_byte_lock(kind: libc::c_int, offset: i64) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: offset as _, l_len: 1, l_pid: 0 }
}
