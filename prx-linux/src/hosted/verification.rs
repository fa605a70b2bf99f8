//! Verifies the mounts that another program has made, through the sandbox's root directory.
//!
//! Those programs take mounts by name and follow symlinks, so one that another call swapped in since the plan was made
//! would redirect a mount. They also skip some of what they cannot do with no more than a warning. If each mount is
//! found at its own path with its own file, none has come from or gone anywhere else.

use crate::host_mounts::parse_mount_point;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use prx_core::plan::{Node, Plan, What};
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

/// A sandbox's file system, as its command will see it.
#[derive(Debug)]
pub struct SandboxRoot(pub OwnedFd);

/// What must be at a path in a sandbox.
#[derive(Debug, Clone, Copy)]
pub enum Expectation<'a> {
    /// A file or directory.
    Visible {
        /// The host's file that it must be. `None` if any will do.
        node: Option<&'a Node>,
        /// False if it must be read-only.
        writable: bool,
    },
    /// Anything read-only but this file of the host's, or nothing that can be reached.
    Masked(&'a Node),
}

/// A path in a sandbox that is not as the plan has it.
#[derive(Debug, thiserror::Error)]
#[error("{path:?} {problem}")]
pub struct MountMismatch {
    /// The path inside.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: MountProblem,
}

/// What is wrong with a path, as the rest of a sentence.
#[derive(Debug, thiserror::Error)]
pub enum MountProblem {
    /// It cannot be opened or examined.
    #[error("cannot be inspected ({0})")]
    Inaccessible(io::Error),
    /// It is another file.
    #[error("is not the file that the plan names")]
    WrongFile,
    /// It should be read-only.
    #[error("is not read-only")]
    Writable,
    /// It should be masked.
    #[error("is not hidden")]
    NotHidden,
    /// It should be a mount point.
    #[error("can be renamed")]
    NotMounted,
    /// It is the host's, and the plan does not show it.
    #[error("is the host's, and is not granted")]
    NotGranted,
    /// The supervisor cannot count it towards the memory limit.
    #[error("is one directory in memory too many")]
    TooManyInMemory,
}

impl MountMismatch {
    /// `path` has this `problem`.
    pub fn new(path: &Path, problem: MountProblem) -> Self {
        Self { path: path.to_owned(), problem }
    }

    /// For `map_err`: `path` could not be inspected.
    pub fn from_io_error<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |error| Self::new(path, MountProblem::Inaccessible(error.into()))
    }
}

impl Expectation<'_> {
    /// Anything, if it is read-only.
    pub const READ_ONLY: Self = Self::Visible { node: None, writable: false };
}

impl SandboxRoot {
    /// A handle on what lies at `path`. No symlink is followed.
    pub fn open_path(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlag::O_PATH)
    }

    /// Opens what lies at `path`. No symlink is followed.
    pub fn open(&self, path: &Path, flags: OFlag) -> io::Result<File> {
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC);
        let how = how.resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS);
        Ok(openat2(&self.0, path, how)?.into())
    }

    /// Checks what lies at `path`.
    pub fn verify_path(&self, path: &Path, expectation: Expectation<'_>) -> Result<(), MountMismatch> {
        let find_problem = || {
            let file = match (self.open_path(path), expectation) {
                // A directory above it is masked.
                (Err(error), Expectation::Masked(_))
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) =>
                {
                    return Ok(None);
                }
                (opened, _) => opened?,
            };
            Ok(match expectation {
                Expectation::Masked(node) if node.is(&file.metadata()?) => Some(MountProblem::NotHidden),
                Expectation::Visible { node: Some(node), .. } if !node.is(&file.metadata()?) => {
                    Some(MountProblem::WrongFile)
                }
                Expectation::Visible { writable: true, .. } => None,
                _ if fstatvfs(&file)?.flags().contains(FsFlags::ST_RDONLY) => None,
                _ => Some(MountProblem::Writable),
            })
        };
        let problem = find_problem().unwrap_or_else(|error| Some(MountProblem::Inaccessible(error)));
        problem.map_or(Ok(()), |problem| Err(MountMismatch::new(path, problem)))
    }

    /// Checks that something is mounted on each of `paths`. Such a mount may be covered, so only the mount table
    /// shows it.
    pub fn verify_mount_points<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Result<(), MountMismatch> {
        let mut paths = paths.into_iter().peekable();
        let (table_path, mut table) = (Path::new("/proc/1/mountinfo"), Vec::with_capacity(16 << 10));
        if paths.peek().is_some() {
            let outcome = self.open(table_path, OFlag::O_RDONLY).and_then(|mut file| file.read_to_end(&mut table));
            outcome.map_err(MountMismatch::from_io_error(table_path))?;
        }
        let mount_points: HashSet<PathBuf> = table.split(|&byte| byte == b'\n').filter_map(parse_mount_point).collect();
        let unmounted = paths.find(|path| !mount_points.contains(*path));
        unmounted.map_or(Ok(()), |path| Err(MountMismatch::new(path, MountProblem::NotMounted)))
    }

    /// Checks that none of the plan's pinned directories can be renamed.
    pub fn verify_rename_guards(&self, plan: &Plan) -> Result<(), MountMismatch> {
        let pins = plan.entries.iter().filter(|entry| matches!(entry.what, What::Pin(_)));
        self.verify_mount_points(pins.map(|entry| entry.path.as_path()))
    }
}
