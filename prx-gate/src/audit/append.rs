//! Adding a line: the line is written first and the head second, under the head's lock.

use super::error::AuditError;
use super::head::{Head, LockedHead};
use super::line::{self, Link};
use super::log::{AuditLog, build_open_options, ignore_not_found, map_io_error};
use super::read::{read_entries, read_page};
use super::record::Record;
use crate::create_state_dir;
use crate::reserve_file::release_reserve_file;
use prx_core::file_lock::{LOCK_TIMEOUT, LockWait};
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

/// The event that permanently records where the head file was found missing.
pub(super) const HEAD_LOST: &str = "head_lost";

impl AuditLog {
    /// Adds `record` to the log. It blocks for up to [`LOCK_TIMEOUT`];
    /// async code uses an [`AuditSink`](super::AuditSink).
    pub fn append(&self, record: &Record<'_>) -> Result<(), AuditError> {
        let fields = record.to_json_fields();
        self.append_fields(&self.lock(&LockWait::new(LOCK_TIMEOUT))?, &fields)
    }

    pub(crate) fn append_fields(&self, lock: &LockedHead, fields: &str) -> Result<(), AuditError> {
        match self.try_append_fields(lock, fields) {
            // After an error on the head file the line is in the log already, and a retry would duplicate it.
            Err(AuditError::Io { path, cause, .. })
                if cause.kind() == io::ErrorKind::StorageFull && path == self.path() =>
            {
                release_reserve_file(&self.dir);
                self.try_append_fields(lock, fields)
            }
            outcome => outcome,
        }
    }

    fn try_append_fields(&self, lock: &LockedHead, fields: &str) -> Result<(), AuditError> {
        let head = match lock.read()? {
            Some(head) => head,
            None => self.create_head(lock)?,
        };
        self.append_line(lock, head, fields).map(drop)
    }

    pub(super) fn lock(&self, wait: &LockWait) -> Result<LockedHead, AuditError> {
        wait.retry(|| self.try_lock(), AuditError::is_lock_contention)
    }

    /// Takes the writers' lock, or fails at once with [`AuditError::Locked`].
    pub(crate) fn try_lock(&self) -> Result<LockedHead, AuditError> {
        let path = self.head_path();
        let file = match ignore_not_found(build_open_options().write(true).open(&path))
            .map_err(map_io_error("open", &path))?
        {
            Some(file) => file,
            None => {
                create_state_dir(&self.dir).map_err(map_io_error("make a private directory for", &self.dir))?;
                build_open_options().write(true).create(true).open(&path).map_err(map_io_error("create", &path))?
            }
        };
        LockedHead::try_lock(file, path)
    }

    /// Writes a head where there is none. A log's head is written before its first line, so lines without one were
    /// tampered with, and the log says so from here on.
    fn create_head(&self, lock: &LockedHead) -> Result<Head, AuditError> {
        let mut head = Head::default();
        lock.clear()?;
        let files = self.open_files()?;
        if files.iter().all(|file| file.size == 0) {
            return lock.write(&head).map(|()| head);
        }
        if let Some(last) = read_page(&files, None, 1)?.entries.pop().filter(|last| line::is_hash(&last.hash)) {
            (head.seq, head.hash) = (last.seq, last.hash);
        }
        head.first = read_entries(files).next().transpose()?.map_or(1, |oldest| oldest.seq);
        let path = self.path();
        let log = self.open_for_appending()?;
        head.size = end_last_line(&log).map_err(map_io_error("write", &path))?;
        self.write_line(lock, &log, head, &format!("\"event\":\"{HEAD_LOST}\""))
    }

    fn append_line(&self, lock: &LockedHead, mut head: Head, fields: &str) -> Result<Head, AuditError> {
        let path = self.path();
        let mut log = self.open_for_appending()?;
        if log.seek(SeekFrom::End(0)).map_err(map_io_error("read", &path))? != head.size {
            resync_head(&log, &mut head).map_err(map_io_error("write", &path))?;
            lock.write(&head)?;
        }
        if head.size > 0 && head.size + (fields.len() + line::FRAME_BYTES) as u64 > self.max_file_bytes {
            self.rotate(lock, &mut head)?;
            log = self.open_for_appending()?;
        }
        self.write_line(lock, &log, head, fields)
    }

    fn write_line(&self, lock: &LockedHead, mut log: &File, mut head: Head, fields: &str) -> Result<Head, AuditError> {
        let (line, hash) = line::format_line(head.next_seq(), &head.hash, fields);
        log.write_all(line.as_bytes()).map_err(|error| map_io_error("write", &self.path())(error))?;
        (head.seq, head.hash, head.size) = (head.next_seq(), hash, head.size + line.len() as u64);
        lock.write(&head).map(|()| head)
    }

    fn open_for_appending(&self) -> Result<File, AuditError> {
        let path = self.path();
        build_open_options().append(true).create(true).open(&path).map_err(map_io_error("open", &path))
    }

    /// Sets the current file aside and drops the oldest. A kill after any step leaves a log that verifies.
    fn rotate(&self, lock: &LockedHead, head: &mut Head) -> Result<(), AuditError> {
        let (path, full) = (self.path(), self.get_rotated_path(head.seq));
        if full.exists() {
            // Only a head that was set back leads here. Renaming over that file would destroy the evidence.
            return Ok(());
        }
        fs::rename(&path, full).map_err(map_io_error("rotate", &path))?;
        let rotated = self.list_rotated_files()?;
        let expired = &rotated[..rotated.len().saturating_sub(self.max_files - 1)];
        head.size = 0;
        head.first = expired.last().map_or(head.first, |last| last.saturating_add(1));
        lock.write(head)?;
        for &number in expired {
            let path = self.get_rotated_path(number);
            fs::remove_file(&path).map_err(map_io_error("rotate", &path))?;
        }
        Ok(())
    }
}

/// Brings `head` level with a log whose size it does not state.
///
/// A writer that was killed or ran out of space leaves lines that continue the chain, or the start of one: the former
/// are adopted and the latter is dropped. Anything else stays as it is, and the chain goes on from the head, so that
/// `verify` still finds the damage.
fn resync_head(log: &File, head: &mut Head) -> io::Result<()> {
    let mut reader = BufReader::new(log);
    reader.seek(SeekFrom::Start(head.size.min(log.metadata()?.len())))?;
    let mut bytes = Vec::new();
    while line::read_next(&mut reader, &mut bytes)? {
        let Some(link) = Link::parse(&bytes).filter(|link| link.seq == head.next_seq() && link.prev == head.hash)
        else {
            if line::is_torn(&bytes, head.next_seq()) && starts_line(log, head.size)? {
                log.set_len(head.size)?;
            }
            break;
        };
        (head.seq, head.hash, head.size) = (link.seq, link.hash.to_owned(), head.size + bytes.len() as u64);
    }
    head.size = end_last_line(log)?;
    Ok(())
}

/// Gives a cut last line its line feed, so that the next stays readable. Returns the log's size.
fn end_last_line(mut log: &File) -> io::Result<u64> {
    let size = log.metadata()?.len();
    if starts_line(log, size)? {
        return Ok(size);
    }
    log.write_all(b"\n").map(|()| size + 1)
}

fn starts_line(log: &File, offset: u64) -> io::Result<bool> {
    let mut before = *b"\n";
    if offset > 0 {
        log.read_exact_at(&mut before, offset - 1)?;
    }
    Ok(before == *b"\n")
}
