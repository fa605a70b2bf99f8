//! Disk space that prx sets aside for its own state.
//!
//! A command is stopped before it fills a disk, but that rests on sampling: one `fallocate` outruns it, and so can any
//! other program. prx then deletes this file, which frees the space to store the result and to run the call that cleans up.

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statvfs::statvfs;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const FILE_NAME: &str = "disk-reserve";
/// Enough for a result with the largest output, in both the ledger and its write-ahead log.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Less than this does not hold one call's records.
const MIN_FILE_BYTES: u64 = 256 << 10;

/// Creates the reserve file in `state_dir`, if it is missing and the disk has space to spare.
pub(crate) fn allocate_reserve_file(state_dir: &Path) {
    log_failure(try_allocate(state_dir));
}

/// Deletes the reserve file in `state_dir`, if less space than its size is free.
pub(crate) fn release_reserve_file(state_dir: &Path) {
    log_failure(try_release(state_dir));
}

/// Calls work without a reserve file. A disk that is really unusable fails the write that needs it.
fn log_failure(outcome: io::Result<()>) {
    if let Err(error) = outcome
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::debug!("cannot update the reserve file in the state directory: {error}");
    }
}

fn try_allocate(state_dir: &Path) -> io::Result<()> {
    let path = state_dir.join(FILE_NAME);
    if path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
        return Ok(());
    }
    let (file_bytes, available_bytes) = measure_disk(state_dir)?;
    // The margin keeps a nearly full disk from gaining and losing the file on every call.
    if file_bytes < MIN_FILE_BYTES || available_bytes < 3 * file_bytes {
        return Ok(());
    }
    let mut options = File::options();
    let file =
        options.write(true).create(true).truncate(false).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(path)?;
    Ok(fallocate(&file, FallocateFlags::empty(), 0, file_bytes.cast_signed())?)
}

fn try_release(state_dir: &Path) -> io::Result<()> {
    let (file_bytes, available_bytes) = measure_disk(state_dir)?;
    if available_bytes < file_bytes { fs::remove_file(state_dir.join(FILE_NAME)) } else { Ok(()) }
}

/// The size of the reserve file on this file system, and the space that is available there.
fn measure_disk(state_dir: &Path) -> io::Result<(u64, u64)> {
    let usage = statvfs(state_dir)?;
    let [total_bytes, available_bytes] =
        [usage.blocks(), usage.blocks_available()].map(|block_count| block_count.saturating_mul(usage.fragment_size()));
    Ok((MAX_FILE_BYTES.min(total_bytes / 8), available_bytes))
}
