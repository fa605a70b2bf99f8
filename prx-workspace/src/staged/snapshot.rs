//! The workspace's directories as they were when a staged command started.
//!
//! A file's change time shows an edit to it, but not that a directory above it was replaced. A directory's change time
//! shows a rename, but also every entry that is added to it, and an unprivileged overlay does not record which
//! directory it copied up. So prx records each directory's identity, mode and entry names.
//!
//! A call must not wait for a walk of the workspace. Only the top of the tree is recorded before the command starts;
//! a thread records the rest while it runs, skipping directories that have changed by then. Without a record, the
//! change times decide, and a doubt is a conflict.

use super::fingerprint::Fingerprint;
use crate::files::{Place, open_folder};
use crate::stamp::{self, Identity, Stamp};
use rustix::fd::OwnedFd;
use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};
use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

/// How many entries are read before the command starts, and how many while it runs.
const FOREGROUND_BUDGET: usize = 256;
const BACKGROUND_BUDGET: usize = 2_000_000;
/// Opening a directory counts as this many entries.
const DIRECTORY_COST: usize = 16;
/// A command that ends sooner pays for no background walk.
const BACKGROUND_DELAY: Duration = Duration::from_millis(10);

/// By path relative to the workspace.
type Records = HashMap<PathBuf, DirectoryRecord>;

#[derive(Debug)]
struct DirectoryRecord {
    stamp: Stamp,
    modified_time: i64,
    /// Sorted.
    name_hashes: Vec<u64>,
}

/// Dropping it ends the background walk.
#[derive(Debug)]
pub(super) struct DirectorySnapshot {
    start_time: i64,
    workspace_identity: Identity,
    hasher: RandomState,
    records: Arc<Mutex<Records>>,
}

impl DirectorySnapshot {
    /// Call it just before the command starts.
    pub fn capture(workspace: &Path) -> io::Result<Self> {
        let root = open_folder(CWD, workspace)?;
        let workspace_identity = Stamp::of(&root)?.identity;
        let (hasher, records) = (RandomState::new(), Arc::default());
        let queue = VecDeque::from([PathBuf::new()]);
        let mut walker = Walker { queue, hasher: hasher.clone(), records: Arc::downgrade(&records) };
        walker.record_directories(&root, FOREGROUND_BUDGET, None);
        let start_time = stamp::now();
        if !walker.queue.is_empty() {
            let workspace = workspace.to_owned();
            // If the thread cannot start or cannot open the workspace, the change times decide.
            let _ = std::thread::Builder::new().spawn(move || {
                std::thread::sleep(BACKGROUND_DELAY);
                if let Ok(root) = open_folder(CWD, &workspace) {
                    walker.record_directories(&root, BACKGROUND_BUDGET, Some(start_time));
                }
            });
        }
        Ok(Self { start_time, workspace_identity, hasher, records })
    }

    /// Whether the file with `stamp` may have changed since the command started.
    pub fn has_changed(&self, stamp: Stamp) -> bool {
        stamp.has_changed_since(self.start_time)
    }

    /// Whether `path` existed when the command started; `None` if its parent has no record.
    pub fn contains_path(&self, path: &Path) -> Option<bool> {
        let name_hash = self.hasher.hash_one(path.file_name()?);
        Some(lock_records(&self.records).get(path.parent()?)?.name_hashes.binary_search(&name_hash).is_ok())
    }

    /// The mode of the directory `path` when the command started; `None` if it has no record.
    pub fn get_directory_mode(&self, path: &Path) -> Option<u32> {
        lock_records(&self.records).get(path).map(|record| record.stamp.mode)
    }

    /// Whether another directory may have been at `path` since the command started. `directory` is what is there now,
    /// and `stamp` is its stamp.
    pub fn is_directory_replaced(&self, path: &Path, directory: &Place<'_>, stamp: Stamp) -> io::Result<bool> {
        let is_workspace = path.as_os_str().is_empty();
        let initial = lock_records(&self.records).get(path).map(|record| (record.stamp, record.modified_time));
        let identity = if is_workspace { Some(self.workspace_identity) } else { initial.map(|it| it.0.identity) };
        if let Some(identity) = identity
            && !is_same_directory(&directory.folder, stamp.identity, identity)?
        {
            return Ok(true);
        }
        // A rename sets the change time of both the directory and its parent.
        if !self.has_changed(stamp) || !self.has_changed(Stamp::of(&directory.folder)?) {
            return Ok(false);
        }
        let Some((initial_stamp, initial_modified_time)) = initial else { return Ok(!is_workspace) };
        // It may have been moved away and back. That leaves its modification time behind its change time, whereas a
        // new entry sets both. chmod and utimes do so too, but show in the mode or in an old modification time.
        let Some(Fingerprint { modified_time, .. }) = Fingerprint::read(directory)? else { return Ok(true) };
        Ok(modified_time < stamp.changed
            && stamp.mode == initial_stamp.mode
            && (modified_time == initial_modified_time || modified_time >= self.start_time)
            && directory.stamp()? == Some(stamp))
    }
}

/// Whether `actual` and `expected` are the same directory. `neighbor` is any open file of its file system.
pub(super) fn is_same_directory(neighbor: &OwnedFd, actual: Identity, expected: Identity) -> io::Result<bool> {
    const OVERLAYFS_MAGIC: fs::FsWord = 0x794c_7630;
    // If the workspace is on overlayfs, as in a container, the first write in a directory sets its birth time.
    Ok(actual == expected || (actual.inode == expected.inode && fs::fstatfs(neighbor)?.f_type == OVERLAYFS_MAGIC))
}

fn lock_records(records: &Mutex<Records>) -> MutexGuard<'_, Records> {
    records.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A breadth-first walk that can be resumed.
struct Walker {
    queue: VecDeque<PathBuf>,
    hasher: RandomState,
    records: Weak<Mutex<Records>>,
}

impl Walker {
    /// Records queued directories until `budget` is spent or the snapshot is dropped. Once the command runs,
    /// `start_time` is given, and a directory that has changed since gets no record.
    fn record_directories(&mut self, root: &OwnedFd, mut budget: usize, start_time: Option<i64>) {
        while let Some(records) = self.records.upgrade()
            && let Some(path) = self.queue.pop_front()
        {
            match self.read_directory(root, &path, &mut budget) {
                Ok(None) => return self.queue.push_front(path),
                Ok(Some(record)) if start_time.is_none_or(|time| !record.stamp.has_changed_since(time)) => {
                    lock_records(&records).insert(path, record);
                }
                // A missing record can only add conflicts.
                Ok(Some(_)) | Err(_) => {}
            }
        }
    }

    /// Reads the directory `path` and queues its subdirectories; `None` if `budget` does not cover it.
    fn read_directory(
        &mut self,
        root: &OwnedFd,
        path: &Path,
        budget: &mut usize,
    ) -> io::Result<Option<DirectoryRecord>> {
        let Some(max_entries) = budget.checked_sub(DIRECTORY_COST) else { return Ok(None) };
        *budget = max_entries;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        // An overlay shows no mount below its lower directory.
        let resolve_flags = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let mut directory =
            fs::Dir::new(fs::openat2(root, Path::new(".").join(path), flags, Mode::empty(), resolve_flags)?)?;
        let (mut name_hashes, mut subdirectories) = (Vec::new(), Vec::new());
        for entry in &mut directory {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if name_hashes.len() == max_entries {
                return Ok(None);
            }
            name_hashes.push(self.hasher.hash_one(name));
            if matches!(entry.file_type(), FileType::Directory | FileType::Unknown) {
                subdirectories.push(path.join(name));
            }
        }
        *budget -= name_hashes.len();
        name_hashes.sort_unstable();
        self.queue.extend(subdirectories);
        // Read last, so that the change time covers the listing.
        let modified_time = Fingerprint::read_at(directory.fd()?, "")?.modified_time;
        Ok(Some(DirectoryRecord { stamp: Stamp::of(directory.fd()?)?, modified_time, name_hashes }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Instant;

    #[test]
    fn the_background_walk_records_what_exceeds_the_foreground_budget() {
        let root = tempfile::tempdir().unwrap();
        let workspace = root.path().canonicalize().unwrap();
        let deep_path: PathBuf = std::iter::repeat_n("d", FOREGROUND_BUDGET / DIRECTORY_COST + 2).collect();
        std::fs::create_dir_all(workspace.join(&deep_path).join("leaf")).unwrap();
        let snapshot = DirectorySnapshot::capture(&workspace).unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        while snapshot.get_directory_mode(&deep_path).is_none() {
            assert!(Instant::now() < deadline, "the walk did not reach {deep_path:?}");
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!(snapshot.contains_path(&deep_path.join("leaf")), Some(true));
        assert_eq!(snapshot.contains_path(&deep_path.join("other")), Some(false));
    }

    #[test]
    fn without_a_record_a_directory_is_replaced_if_it_and_its_parent_changed() {
        let root = tempfile::tempdir().unwrap();
        let workspace = root.path().canonicalize().unwrap();
        let path = workspace.join("d");
        std::fs::create_dir(&path).unwrap();
        let snapshot = DirectorySnapshot::capture(&workspace).unwrap();
        lock_records(&snapshot.records).clear();
        let is_replaced = || {
            let directory = Place::of(&path).unwrap();
            snapshot.is_directory_replaced(Path::new("d"), &directory, directory.stamp().unwrap().unwrap()).unwrap()
        };
        // Past the tick of the clock that gives file times.
        std::thread::sleep(Duration::from_millis(20));
        std::fs::write(path.join("unrelated"), "").unwrap();
        assert!(!is_replaced());
        std::fs::rename(&path, workspace.join("old")).unwrap();
        std::fs::create_dir(&path).unwrap();
        assert!(is_replaced());
    }
}
