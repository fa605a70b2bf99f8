//! Classifying I/O errors.
//!
//! An error is evidence about a file only if the file caused it. `EMFILE`, `ENOMEM` or `EIO` say nothing about the
//! file, so they must never be read as "missing", "changed" or "malformed".

use rustix::io::Errno;
use std::io::{self, ErrorKind};

/// Whether `error` means that no real directory leads to the path, or that nothing is there.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG))
}

/// Whether `error` means that the path [is absent](is_absent), or that this user has no permission for it.
pub fn is_inaccessible(error: &io::Error) -> bool {
    is_absent(error) || Errno::from_io_error(error) == Some(Errno::ACCESS)
}

/// Whether `error` follows from the file itself: its absence, type, permissions, size or content.
pub fn is_caused_by_file(error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::PERM | Errno::NXIO | Errno::ISDIR) => true,
        Some(_) => is_inaccessible(error),
        None => matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::FileTooLarge),
    }
}

/// Maps an error that [`is_caused_by_file`] to `None`, and keeps any other.
pub(crate) fn none_if_unreadable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_caused_by_file(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Whether `error` comes from a shortage of descriptors or memory, or from a lock timeout, so that a retry can succeed.
#[cfg(feature = "staged")]
pub(crate) fn is_transient(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
        || matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TimedOut)
}

/// The advice that follows `error` in a message.
pub(crate) fn get_advice(error: &io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE) => {
            "; raise the limit on open files (`ulimit -n`), or run fewer calls at once"
        }
        // A lock timeout has its own.
        None if error.kind() == ErrorKind::TimedOut => "",
        _ => "; check its permissions and the free space on its disk",
    }
}
