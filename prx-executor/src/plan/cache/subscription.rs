//! Translates a set of dependencies into inotify watches.
//!
//! A path is resolved from the root as the kernel would. Each directory is watched for the next component's name before
//! that component is examined, so any later change to the resolution raises an event. A regular file is also watched by
//! inode, since a write through a hard link notifies only that link's directory. So is a directory at the end of a path,
//! since the parent of a mount point receives no event for it.

use super::watcher::{EventFilter, Subscriber};
use crate::plan::host::{Dependency, DependencyKind, MAX_SYMLINK_COUNT};
use prx_workspace::io_errors::is_inaccessible;
use rustix::fs::inotify::WatchFlags;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::FileType;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The `statfs` types of the file systems that only this kernel changes, so that inotify sees every change.
const LOCAL_FILE_SYSTEMS: [u32; 11] = [
    0x0000_ef53, // ext2, ext3, ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0xf2f5_2010, // F2FS
    0x2fc1_2fc1, // ZFS
    0xca45_1a4e, // bcachefs
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x794c_7630, // overlayfs, whose layers must not change while it is mounted
    0x7371_7368, // SquashFS
    0xe0f5_e1e2, // EROFS
];
const SYSFS: u32 = 0x6265_6572;

/// Every plan binds it. sysfs reports no events, but this directory is constant for as long as sysfs is mounted.
const CONSTANT_SYSFS_DIRECTORY: &str = "/sys/devices/system";

const INODE_EVENTS: WatchFlags = WatchFlags::ATTRIB.union(WatchFlags::DELETE_SELF).union(WatchFlags::MOVE_SELF);
const DIRECTORY_EVENTS: WatchFlags =
    INODE_EVENTS.union(WatchFlags::CREATE).union(WatchFlags::DELETE).union(WatchFlags::MOVE);
/// A write through a shared mapping raises only `CLOSE_WRITE`.
const FILE_EVENTS: WatchFlags = INODE_EVENTS.union(WatchFlags::MODIFY).union(WatchFlags::CLOSE_WRITE);

/// The watches on a set of dependencies. Dropping it releases them.
pub(super) struct Subscription(Subscriber);

impl Subscription {
    /// Fails unless every later change to one of `dependencies` is certain to make the subscription stale.
    pub fn watch_dependencies(dependencies: &BTreeSet<Dependency>) -> io::Result<Self> {
        let mut walker =
            Walker { subscriber: Subscriber::new()?, entries: HashMap::new(), local_devices: HashSet::new() };
        walker.check_file_system(Path::new("/"), Path::new("/").metadata()?.dev())?;
        for Dependency { path, kind } in dependencies {
            let watched = walker.watch_dependency(Path::new(path), *kind);
            watched.map_err(|error| io::Error::new(error.kind(), format!("{path:?}: {error}")))?;
        }
        Ok(Self(walker.subscriber))
    }

    pub fn is_stale(&self) -> bool {
        self.0.is_stale()
    }
}

struct Walker {
    subscriber: Subscriber,
    /// The watched directory entries by real path, with `None` for one that is absent or inaccessible.
    entries: HashMap<PathBuf, Option<FileType>>,
    local_devices: HashSet<u64>,
}

impl Walker {
    fn watch_dependency(&mut self, path: &Path, kind: DependencyKind) -> io::Result<()> {
        if path.is_relative() {
            return Err(io::Error::other("the path is relative"));
        }
        if kind == DependencyKind::Inode
            && path == CONSTANT_SYSFS_DIRECTORY
            && get_file_system(path).ok() == Some(SYSFS)
        {
            return Ok(());
        }
        let mut real_path = PathBuf::from("/");
        if !self.watch_resolution(path, &mut real_path, &mut 0)? {
            return Ok(());
        }
        // Only the root directory is no entry.
        let file_type = self.entries.get(&real_path).copied().flatten();
        let is_file = file_type.is_some_and(|file_type| file_type.is_file());
        let (events, filter) = match kind {
            DependencyKind::Listing if !is_file => (DIRECTORY_EVENTS, EventFilter::Listing),
            DependencyKind::Inode if is_file => (FILE_EVENTS, EventFilter::Inode),
            _ => (INODE_EVENTS, EventFilter::Inode),
        };
        match self.subscriber.add_watch(&real_path, events, filter) {
            // A watch needs read permission. Without that the plan has no listing or content to depend on, and the
            // parent reports a change of permissions. A regular file's change time would go unwatched, though.
            Err(error) if error.kind() == ErrorKind::PermissionDenied && events != FILE_EVENTS => Ok(()),
            result => result,
        }
    }

    /// Watches each component of `path`, starting at `real_path` and advancing it. Returns whether the path resolves.
    fn watch_resolution(&mut self, path: &Path, real_path: &mut PathBuf, link_count: &mut usize) -> io::Result<bool> {
        for component in path.components() {
            match component {
                Component::RootDir | Component::Prefix(_) => real_path.push("/"),
                Component::CurDir => {}
                Component::ParentDir => drop(real_path.pop()),
                Component::Normal(name) => {
                    let Some(file_type) = self.watch_entry(real_path, name)? else { return Ok(false) };
                    if !file_type.is_symlink() {
                        real_path.push(name);
                        continue;
                    }
                    *link_count += 1;
                    let target = real_path.join(name).read_link()?;
                    if *link_count > MAX_SYMLINK_COUNT || !self.watch_resolution(&target, real_path, link_count)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    /// Watches `name` in `directory`, and returns its type if it exists.
    fn watch_entry(&mut self, directory: &Path, name: &OsStr) -> io::Result<Option<FileType>> {
        let path = directory.join(name);
        if let Some(&file_type) = self.entries.get(&path) {
            return Ok(file_type);
        }
        if self.entries.get(directory).copied().flatten().is_some_and(|file_type| !file_type.is_dir()) {
            return Ok(None);
        }
        let watched = self.subscriber.add_watch(directory, DIRECTORY_EVENTS, EventFilter::Name(name.to_owned()));
        let file_type = match (watched, path.symlink_metadata()) {
            // Nothing in an unsearchable directory matters until its permissions change, which its parent reports.
            (_, Err(error)) if error.kind() == ErrorKind::PermissionDenied => None,
            (Err(error), _) => return Err(error),
            (Ok(()), Err(error)) if is_inaccessible(&error) => None,
            (Ok(()), metadata) => {
                let metadata = metadata?;
                if !metadata.is_symlink() {
                    self.check_file_system(&path, metadata.dev())?;
                }
                Some(metadata.file_type())
            }
        };
        self.entries.insert(path, file_type);
        Ok(file_type)
    }

    fn check_file_system(&mut self, path: &Path, device: u64) -> io::Result<()> {
        if !self.local_devices.contains(&device) {
            let file_system = get_file_system(path)?;
            if !LOCAL_FILE_SYSTEMS.contains(&file_system) {
                return Err(io::Error::other(format!("inotify can miss changes on file system type {file_system:#x}")));
            }
            self.local_devices.insert(device);
        }
        Ok(())
    }
}

fn get_file_system(path: &Path) -> io::Result<u32> {
    // The field's width and sign depend on the architecture, and every type fits in 32 bits.
    Ok(rustix::fs::statfs(path)?.f_type as u32)
}
