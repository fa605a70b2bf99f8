//! The files of the local audit log.

use super::error::AuditError;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The audit log of one state directory. Any number of threads and processes may use it at once.
#[derive(Debug, Clone)]
pub struct AuditLog {
    pub(super) dir: PathBuf,
    pub(super) max_file_bytes: u64,
    pub(super) max_files: usize,
}

impl AuditLog {
    /// The log in `state_dir`, kept in at most 8 files of 32 MiB. Nothing is opened or created yet.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self { dir: state_dir.into(), max_file_bytes: 32 << 20, max_files: 8 }
    }

    /// The same log, kept in at most `max_files` files (two or more) of `max_file_bytes` each.
    #[must_use]
    pub fn with_rotation(self, max_file_bytes: u64, max_files: usize) -> Self {
        Self { max_file_bytes, max_files: max_files.max(2), ..self }
    }

    /// The file that takes new lines.
    pub fn path(&self) -> PathBuf {
        self.dir.join("audit.jsonl")
    }

    pub(super) fn head_path(&self) -> PathBuf {
        self.dir.join("audit.head")
    }

    pub(super) fn build_locked_error(&self) -> AuditError {
        AuditError::Locked { path: self.head_path() }
    }

    pub(super) fn get_rotated_path(&self, last_seq: u64) -> PathBuf {
        self.dir.join(format!("audit.{last_seq:012}.jsonl"))
    }

    /// The number of the last line of each full file, oldest first.
    pub(super) fn list_rotated_files(&self) -> Result<Vec<u64>, AuditError> {
        let mut numbers = Vec::new();
        let listing = ignore_not_found(std::fs::read_dir(&self.dir)).map_err(map_io_error("list", &self.dir))?;
        for entry in listing.into_iter().flatten() {
            let path = entry.map_err(map_io_error("list", &self.dir))?.path();
            let number = || path.file_stem()?.to_str()?.strip_prefix("audit.")?.parse().ok();
            numbers.extend(number().filter(|&number| self.get_rotated_path(number) == path));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }
}

pub(super) fn map_io_error(action: &'static str, path: &Path) -> impl Fn(io::Error) -> AuditError {
    move |cause| AuditError::Io { action, path: path.to_owned(), cause }
}

pub(super) fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Options that open a file of the log for reading, and create it private where the caller adds that.
pub(super) fn build_open_options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}
