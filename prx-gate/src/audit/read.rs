//! Listing the log. Readers hold the lock only while they open its files, so they never hold up a call.

use super::error::AuditError;
use super::head::{Head, LockedHead};
use super::line::{self, Entry, MAX_LINE_BYTES};
use super::log::{AuditLog, build_open_options, ignore_not_found, map_io_error};
use super::record::VERSION;
use prx_core::file_lock::{LOCK_TIMEOUT, LockWait};
use schemars::JsonSchema;
use serde::Serialize;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Some lines of the log, newest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Page {
    /// The lines.
    pub entries: Vec<Entry>,
    /// The `before` that gives the next page. Null when there are no older lines.
    pub next_before: Option<u64>,
}

/// One file of the log, as far as it was written when it was opened.
pub(super) struct LogFile {
    file: File,
    pub path: PathBuf,
    pub size: u64,
}

impl AuditLog {
    /// Every line, oldest first, in constant memory. What is not an entry is skipped; [`Self::verify`] reports it.
    pub fn entries(&self) -> Result<impl Iterator<Item = Result<Entry, AuditError>> + use<>, AuditError> {
        Ok(read_entries(self.snapshot()?.1))
    }

    /// Up to `limit` lines, newest first, from those whose number is below `before`.
    pub fn page(&self, before: Option<u64>, limit: usize) -> Result<Page, AuditError> {
        read_page(&self.snapshot()?.1, before, limit)
    }

    /// The head and the files at one moment.
    pub(super) fn snapshot(&self) -> Result<(Option<Head>, Vec<LogFile>), AuditError> {
        LockWait::new(LOCK_TIMEOUT).retry(|| self.try_snapshot(), AuditError::is_lock_contention)
    }

    fn try_snapshot(&self) -> Result<(Option<Head>, Vec<LogFile>), AuditError> {
        let path = self.head_path();
        let open_head = || ignore_not_found(build_open_options().open(&path)).map_err(map_io_error("open", &path));
        loop {
            if let Some(file) = open_head()? {
                let lock = LockedHead::try_lock(file, path.clone())?;
                return Ok((lock.read()?, self.open_files()?));
            }
            let files = self.open_files()?;
            // The very first append may have come in between.
            if open_head()?.is_none() {
                return Ok((None, files));
            }
        }
    }

    /// The log's files, oldest first.
    pub(super) fn open_files(&self) -> Result<Vec<LogFile>, AuditError> {
        let mut files = Vec::new();
        for path in
            self.list_rotated_files()?.into_iter().map(|number| self.get_rotated_path(number)).chain([self.path()])
        {
            if let Some(file) =
                ignore_not_found(build_open_options().open(&path)).map_err(map_io_error("open", &path))?
            {
                let size = file.metadata().map_err(map_io_error("read", &path))?.len();
                files.push(LogFile { file, path, size });
            }
        }
        Ok(files)
    }
}

pub(super) fn read_entries(files: Vec<LogFile>) -> impl Iterator<Item = Result<Entry, AuditError>> {
    files.into_iter().flat_map(|file| {
        let (path, mut reader) = file.into_reader();
        let (mut bytes, mut broken) = (Vec::new(), false);
        std::iter::from_fn(move || {
            while !broken {
                let entry = match line::read_next(&mut reader, &mut bytes) {
                    Ok(false) => return None,
                    Ok(true) => parse(&bytes, &path),
                    Err(error) => Err(map_io_error("read", &path)(error)),
                };
                broken = entry.is_err();
                if let Some(entry) = entry.transpose() {
                    return Some(entry);
                }
            }
            None
        })
    })
}

pub(super) fn read_page(files: &[LogFile], before: Option<u64>, limit: usize) -> Result<Page, AuditError> {
    let mut page = Page::default();
    for file in files.iter().rev() {
        let mut end = file.size;
        while end > 0 {
            let (start, block) = file.lines_before(end).map_err(map_io_error("read", &file.path))?;
            end = start;
            let lines = || block.split_inclusive(|&byte| byte == b'\n');
            let is_too_new = |entry: &Entry| before.is_some_and(|before| entry.seq >= before);
            if parse(lines().next().unwrap_or_default(), &file.path)?.as_ref().is_some_and(is_too_new) {
                continue;
            }
            for bytes in lines().rev() {
                let Some(entry) = parse(bytes, &file.path)?.filter(|entry| !is_too_new(entry)) else { continue };
                if page.entries.len() == limit {
                    page.next_before = Some(entry.seq.saturating_add(1));
                    return Ok(page);
                }
                page.entries.push(entry);
            }
        }
    }
    Ok(page)
}

impl LogFile {
    pub fn into_reader(self) -> (PathBuf, impl BufRead) {
        (self.path, BufReader::with_capacity(1 << 16, self.file.take(self.size)))
    }

    /// A block of whole lines that ends at `end`, and where it starts.
    fn lines_before(&self, end: u64) -> io::Result<(u64, Vec<u8>)> {
        let start = end.saturating_sub(MAX_LINE_BYTES);
        let mut block = vec![0; (end - start) as usize];
        // A writer may have dropped a torn line since the file was opened.
        let length = self.file.read_at(&mut block, start)?;
        block.truncate(length);
        let first_break = block.iter().position(|&byte| byte == b'\n').filter(|&at| start > 0 && at + 1 < length);
        let partial = first_break.map_or(0, |at| at + 1);
        block.drain(..partial);
        Ok((start + partial as u64, block))
    }
}

fn parse(bytes: &[u8], path: &Path) -> Result<Option<Entry>, AuditError> {
    match serde_json::from_slice::<Entry>(bytes) {
        Ok(entry) if entry.v == VERSION && bytes.ends_with(b"\n") => Ok(Some(entry)),
        _ => line::refuse_newer(bytes, path).map(|()| None),
    }
}
