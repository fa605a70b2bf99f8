//! The planner's only access to the host's file system.
//!
//! A cached plan is valid only while everything that it was computed from is unchanged, absent paths included. So each
//! method here records what it read as a [`Dependency`], and a read that bypasses this file allows a stale plan.
//! A path is recorded as it was spelled, which costs no system call; the cache resolves it when it adds watches.

use super::error::PlanError;
use super::path_map::PathSet;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{AccessFlags, access};
use prx_core::plan::Node;
use prx_workspace::io_errors::{is_caused_by_file, is_inaccessible};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

/// The kernel's limit on the symlinks in one lookup.
pub(super) const MAX_SYMLINK_COUNT: usize = 40;

/// One read of the host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Dependency {
    /// Its resolution is always part of the dependency.
    pub path: OsString,
    pub kind: DependencyKind,
}

/// What was read of the file that a path resolves to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DependencyKind {
    /// Whether it exists, and whether this user has access.
    Access,
    /// Its identity and mode, and a regular file's content and change time.
    Inode,
    /// The names in a directory.
    Listing,
}

/// A path with no symlink in it.
#[derive(Debug, Clone)]
pub(super) struct ResolvedPath {
    pub path: PathBuf,
    pub node: Node,
    /// Each symlink that was followed, with its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl ResolvedPath {
    /// The first followed symlink that lies in one of `directories`.
    pub fn find_link_in(&self, directories: &PathSet) -> Option<&Path> {
        self.links.iter().map(|(link, _)| link.as_path()).find(|link| directories.covers(link))
    }

    /// Fails if a command could have created one of the followed symlinks.
    pub fn refuse_writable_links(&self, setting: &'static str, writable: &PathSet) -> Result<(), PlanError> {
        match self.find_link_in(writable) {
            Some(link) => Err(PlanError::WritableSymlink { setting, path: self.path.clone(), link: link.to_owned() }),
            None => Ok(()),
        }
    }
}

/// Reads the host for one plan. It memoizes `lstat` and `readlink`, since most paths of a plan share a prefix.
#[derive(Default)]
pub(super) struct HostReader {
    /// A failure is stored as its errno. These are B-trees because seeding a hash map costs a system call.
    metadata: RefCell<BTreeMap<OsString, Result<Box<Metadata>, i32>>>,
    link_targets: RefCell<BTreeMap<OsString, PathBuf>>,
    /// `None` unless recording.
    dependencies: Option<RefCell<BTreeSet<Dependency>>>,
    is_uncacheable: Cell<bool>,
}

impl HostReader {
    pub fn new_recording() -> Self {
        Self { dependencies: Some(RefCell::default()), ..Self::default() }
    }

    /// Everything that was read, or `None` if that does not determine the result.
    pub fn into_dependencies(self) -> Option<BTreeSet<Dependency>> {
        self.dependencies.filter(|_| !self.is_uncacheable.get()).map(RefCell::into_inner)
    }

    /// Declares that the result depends on more than what is recorded.
    pub fn mark_uncacheable(&self) {
        self.is_uncacheable.set(true);
    }

    /// Drops what is memoized about `path` and about every missing path, after the caller has created or changed it.
    pub fn invalidate(&self, path: &Path) {
        self.metadata.borrow_mut().retain(|key, metadata| metadata.is_ok() && key != path.as_os_str());
    }

    /// Resolves `path`, and reports the symlinks that it followed.
    pub fn resolve(&self, path: &Path) -> io::Result<ResolvedPath> {
        let (mut real_path, mut links) = (PathBuf::from("/"), Vec::new());
        let node = self
            .walk_components(path, &mut real_path, &mut links)
            .and_then(|()| self.inspect_metadata(&real_path, Node::from_metadata));
        Ok(ResolvedPath { node: self.record(path, DependencyKind::Inode, node)?, path: real_path, links })
    }

    /// Resolves a path from `setting` that must have no symlink in it.
    pub fn resolve_exactly(&self, setting: &'static str, path: &Path) -> Result<ResolvedPath, PlanError> {
        let resolved =
            self.resolve(path).map_err(|source| PlanError::Unusable { setting, path: path.into(), source })?;
        match resolved.links.first() {
            Some((link, _)) => Err(PlanError::WritableSymlink { setting, link: link.clone(), path: resolved.path }),
            None => Ok(resolved),
        }
    }

    /// The metadata of `path`, without following a final symlink.
    pub fn read_metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.record(path, DependencyKind::Inode, self.inspect_metadata(path, Metadata::clone))
    }

    /// As [`Self::read_metadata`], for a caller that uses a directory's times, which change with its listing.
    pub fn read_metadata_with_times(&self, path: &Path) -> io::Result<Metadata> {
        self.record(path, DependencyKind::Listing, self.read_metadata(path))
    }

    /// The identity of `path`, without following a final symlink.
    pub fn read_node(&self, path: &Path) -> io::Result<Node> {
        self.record(path, DependencyKind::Inode, self.inspect_metadata(path, Node::from_metadata))
    }

    pub fn try_exists(&self, path: &Path) -> io::Result<bool> {
        self.record(path, DependencyKind::Access, path.try_exists())
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.try_exists(path).unwrap_or(false)
    }

    pub fn check_access(&self, path: &Path, flags: AccessFlags) -> io::Result<()> {
        self.record(path, DependencyKind::Access, access(path, flags).map_err(io::Error::from))
    }

    /// The first `max_count` entries of `directory`. Only their names and types are recorded.
    pub fn read_directory(&self, directory: &Path, max_count: usize) -> io::Result<Vec<DirEntry>> {
        let entries = fs::read_dir(directory).and_then(|entries| entries.take(max_count).collect());
        self.record(directory, DependencyKind::Listing, entries)
    }

    /// The entries of `directory`; none if it is missing, or inaccessible to the user and so to a command too. Any other
    /// failure is an error, since a secret that is not listed would not be hidden.
    pub fn list_directory(&self, directory: &Path) -> Result<Vec<DirEntry>, PlanError> {
        match self.read_directory(directory, usize::MAX) {
            // A command can reach a directory whose absolute path is too long by a relative one.
            Err(error) if is_inaccessible(&error) && error.kind() != io::ErrorKind::InvalidFilename => Ok(Vec::new()),
            entries => entries.map_err(|source| PlanError::Listing { path: directory.to_owned(), source }),
        }
    }

    /// The first `max_bytes` of `path`. It does not block on a FIFO.
    pub fn read_file(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
        self.record(path, DependencyKind::Inode, file.and_then(|file| read_prefix(file, max_bytes)))
    }

    /// As [`Self::read_file`], but it fails on any symlink in `path`.
    pub fn read_file_without_symlinks(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let how = OpenHow::new().flags(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let file = openat2(AT_FDCWD, path, how).map(File::from).map_err(io::Error::from);
        self.record(path, DependencyKind::Inode, file.and_then(|file| read_prefix(file, max_bytes)))
    }

    fn record<T>(&self, path: &Path, kind: DependencyKind, result: io::Result<T>) -> io::Result<T> {
        if let Some(dependencies) = &self.dependencies {
            dependencies.borrow_mut().insert(Dependency { path: path.into(), kind });
            // No event reports the end of a failure such as `EMFILE` or `EIO`.
            if result.as_ref().is_err_and(|error| !is_caused_by_file(error)) {
                self.mark_uncacheable();
            }
        }
        result
    }

    fn walk_components(&self, path: &Path, real: &mut PathBuf, links: &mut Vec<(PathBuf, PathBuf)>) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir | Component::Prefix(_) => real.push("/"),
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                Component::Normal(name) => {
                    real.push(name);
                    if self.inspect_metadata(real, Metadata::is_symlink)? {
                        if links.len() == MAX_SYMLINK_COUNT {
                            return Err(nix::Error::ELOOP.into());
                        }
                        let target = self.read_link(real)?;
                        links.push((real.clone(), target.clone()));
                        real.pop();
                        self.walk_components(&target, real, links)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn inspect_metadata<T>(&self, path: &Path, inspect: impl FnOnce(&Metadata) -> T) -> io::Result<T> {
        let mut memoized = self.metadata.borrow_mut();
        let metadata = match memoized.get(path.as_os_str()) {
            Some(metadata) => metadata,
            None => {
                let metadata = match path.symlink_metadata() {
                    Ok(metadata) => Ok(Box::new(metadata)),
                    Err(error) => Err(error.raw_os_error().ok_or(error)?),
                };
                memoized.entry(path.into()).or_insert(metadata)
            }
        };
        metadata.as_deref().map(inspect).map_err(|&errno| io::Error::from_raw_os_error(errno))
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let mut memoized = self.link_targets.borrow_mut();
        if let Some(target) = memoized.get(path.as_os_str()) {
            return Ok(target.clone());
        }
        Ok(memoized.entry(path.into()).or_insert(path.read_link()?).clone())
    }
}

impl prx_workspace::HostFiles for HostReader {
    fn read_regular_file(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let metadata = self.record(path, DependencyKind::Inode, path.metadata())?;
        if metadata.is_file() { self.read_file(path, max_bytes) } else { Ok(Vec::new()) }
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.resolve(path).map(|resolved| resolved.path)
    }
}

fn read_prefix(file: File, max_bytes: u64) -> io::Result<Vec<u8>> {
    // Without spare capacity, `read_to_end` starts with several tiny reads.
    let mut content = Vec::with_capacity(8192);
    file.take(max_bytes).read_to_end(&mut content)?;
    Ok(content)
}
