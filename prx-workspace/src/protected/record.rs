//! A workspace's folder in the state folder, through which concurrent calls and later ones work together.
//!
//! It holds the baseline, copies of protected files, and the file `calls`. An exclusive lock on the folder
//! guards all three. Each running call holds a shared lock on `calls`, which the kernel drops if prx is killed,
//! while the [`Exposure`] written in that file stays. A call that finds nothing new writes only those few bytes.

use super::baseline::{Baseline, Content};
use crate::error::{During, Error, Result};
use crate::files::{create_private, digest_name};
use crate::io_errors::none_if_unreadable;
use crate::stamp::Stamp;
use crate::stored;
use prx_core::file_lock::{LOCK_TIMEOUT, LockMode, LockWait, lock_file, lock_file_async};
use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What commands could do since the last time that none ran and all was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exposure {
    /// None ran: every change is the user's.
    Idle,
    /// All of them had read-only mounts.
    Mounted,
    /// One had no mounts.
    Unmounted,
}

#[derive(Debug)]
pub(super) struct Record {
    pub state: PathBuf,
    path: PathBuf,
    folder: File,
    calls: File,
    pub lock_timeout: Duration,
    pub exposure: Exposure,
    /// Counts the versions of the baseline, so that an unchanged one is not read again.
    pub generation: u64,
    pub baseline: Baseline,
}

impl Record {
    pub fn open(state: &Path, workspace: &Path) -> Result<Self> {
        let key = digest_name(workspace.as_os_str().as_bytes());
        let path = state.join("protected").join(&key);
        let folder = File::open(&path).or_else(|_| {
            // Often enough to keep the records of deleted workspaces few, and seldom enough to cost little.
            if key.starts_with('0') {
                prune(&state.join("protected"));
            }
            create_private(&path).and_then(|()| File::open(&path))
        });
        let folder = folder.during("create", &path)?;
        let calls = File::options().read(true).write(true).create(true).truncate(false).open(path.join("calls"));
        let calls = calls.during("write in", &path)?;
        let (exposure, baseline) = (Exposure::Idle, Baseline::default());
        Ok(Self {
            state: state.into(),
            path,
            folder,
            calls,
            lock_timeout: LOCK_TIMEOUT,
            exposure,
            generation: 0,
            baseline,
        })
    }

    /// Takes the lock ahead of [`Self::locked`], which then does not block and releases it.
    pub async fn lock_async(&self, wait: &LockWait) -> Result<()> {
        lock_file_async(&self.folder, wait).await.during("lock", &self.path)
    }

    /// Runs `action` on the latest record, with all other calls kept out.
    pub fn locked<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        lock_file(&self.folder, LockMode::Exclusive, self.lock_timeout).during("lock", &self.path)?;
        let outcome = self.refresh().and_then(|()| action(self));
        // Closing would not do: a child forked meanwhile shares the lock.
        self.folder.unlock().during("unlock", &self.path)?;
        outcome
    }

    fn refresh(&mut self) -> Result<()> {
        let mut header = [0; 9];
        self.calls.read_at(&mut header, 0).during("read in", &self.path)?;
        let [exposure, generation @ ..] = header;
        self.exposure = match exposure {
            0 => Exposure::Idle,
            1 => Exposure::Mounted,
            _ => Exposure::Unmounted,
        };
        let generation = u64::from_le_bytes(generation);
        if generation != self.generation {
            self.baseline = match stored::load(&self.path.join("baseline")) {
                // A power cut can leave it empty, and nothing is lost if no check is due.
                Err(Error::Damaged { .. }) if self.exposure == Exposure::Idle => Baseline::default(),
                other => other?.unwrap_or_default(),
            };
            self.generation = generation;
        }
        Ok(())
    }

    fn write_header(&self) -> Result<()> {
        let mut header = [self.exposure as u8; 9];
        header[1..].copy_from_slice(&self.generation.to_le_bytes());
        self.calls.write_all_at(&header, 0).during("write in", &self.path)
    }

    /// Stores the baseline, and drops the copies that it no longer names.
    pub fn save(&mut self) -> Result<()> {
        self.generation += 1;
        self.write_header()?;
        stored::save(&self.path.join("baseline"), &self.baseline)?;
        let copies = self.baseline.tree.nodes.values().filter_map(|node| match &node.content {
            Content::File { copy } => Some(copy.as_str()),
            _ => None,
        });
        let needed: HashSet<&str> = copies.chain(["baseline", "calls"]).collect();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if !entry.file_name().to_str().is_some_and(|name| needed.contains(name)) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    /// A time before the first command ran in this workspace; 0 if the file system does not tell.
    pub fn born(&self) -> Result<i64> {
        Ok(Stamp::of(&self.calls).during("inspect", &self.path)?.identity.born)
    }

    /// Notes that a command is about to run.
    pub fn enter(&mut self, exposure: Exposure) -> Result<()> {
        lock_file(&self.calls, LockMode::Shared, self.lock_timeout).during("lock", &self.path)?;
        if exposure <= self.exposure {
            return Ok(());
        }
        self.exposure = exposure;
        self.write_header()
    }

    /// Notes that this call's command has ended.
    pub fn leave(&self) {
        let _ = self.calls.unlock();
    }

    /// Whether no command runs in the workspace. Only a call that has not entered, or has left, may ask.
    pub fn is_deserted(&self) -> Result<bool> {
        match self.calls.try_lock() {
            Ok(()) => self.calls.unlock().map(|()| true).during("unlock", &self.path),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error).during("lock", &self.path),
        }
    }

    /// Notes that no command runs and all is checked.
    pub fn rest(&mut self) -> Result<()> {
        self.exposure = Exposure::Idle;
        self.write_header()
    }

    /// Keeps a copy of a protected file, and returns its name.
    pub fn keep_copy(&self, content: &[u8]) -> Result<String> {
        let name = digest_name(content);
        let path = self.path.join(&name);
        if !fs::metadata(&path).is_ok_and(|copy| copy.len() == content.len() as u64) {
            stored::replace(&path, content)?;
        }
        Ok(name)
    }

    pub fn read_copy(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.path.join(name);
        let content = none_if_unreadable(fs::read(&path)).during("read", &path)?;
        content.filter(|content| digest_name(content) == name).ok_or(Error::Damaged { path })
    }
}

/// Removes the records of workspaces that are gone, unless a check is due: the disk may only be unmounted.
fn prune(records: &Path) {
    for record in fs::read_dir(records).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(Some(baseline)) = stored::load::<Baseline>(&record.join("baseline")) else { continue };
        let gone = fs::metadata(&baseline.workspace).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        if gone && fs::read(record.join("calls")).is_ok_and(|header| header.first() == Some(&0)) {
            let _ = fs::remove_dir_all(record);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_another_holder_keeps_locked_causes_a_timeout() {
        let state = tempfile::tempdir().unwrap();
        let [mut holder, mut waiter] = [(); 2].map(|()| Record::open(state.path(), Path::new("/workspace")).unwrap());
        waiter.lock_timeout = Duration::from_millis(20);
        let message = holder.locked(|_| waiter.locked(|_| Ok(()))).unwrap_err().to_string();
        assert!(message.contains("still holds the lock after 20ms") && !message.contains("permissions"), "{message}");
        waiter.locked(|_| Ok(())).unwrap();
    }

    #[test]
    fn a_version_1_baseline_is_read_and_written_back_unchanged() {
        let fixture_path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version1/baseline");
        let baseline: Baseline = stored::load(&fixture_path).unwrap().unwrap();
        let workspace = Path::new("/tmp/example/workspace");
        assert_eq!(baseline.workspace, workspace);
        let get_content = |name| &baseline.tree.node(&workspace.join(name)).unwrap().content;
        assert_eq!(*get_content(".envrc"), Content::File { copy: digest_name(b"export A=1\n") });
        assert!(matches!(get_content(".git/index"), Content::Index(gitlinks) if gitlinks.paths == ["inner"]));
        assert_eq!(baseline.reports[0].finding.path(), workspace.join(".mcp.json"));

        let state = tempfile::tempdir().unwrap();
        stored::save(&state.path().join("baseline"), &baseline).unwrap();
        assert_eq!(fs::read(state.path().join("baseline")).unwrap(), fs::read(fixture_path).unwrap());
    }
}
