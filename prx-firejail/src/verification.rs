//! Verifies that an ordinary user's sandbox shows the host paths as planned, and nothing else of the host.

use crate::layout::{HostPath, PathRule};
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::Mode;
use nix::sys::statfs::{DEVPTS_SUPER_MAGIC, TMPFS_MAGIC, fstatfs};
use nix::unistd::{AccessFlags, faccessat, geteuid};
use prx_linux::hosted::{Expectation, MountMismatch, MountProblem, SandboxRoot};
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The kernel's views, which Firejail mounts anew, and its own directory, which is root's.
const FIREJAIL_PATHS: [&str; 3] = ["/proc", "/sys", "/run/firejail"];

/// Checks the sandbox, and gives a directory of each file system in memory that the command can write.
pub fn verify_mounts(sandbox: &SandboxRoot, host_paths: &[HostPath<'_>]) -> Result<Vec<PathBuf>, MountMismatch> {
    let top = Path::new("/");
    let root = sandbox.open_path(top).map_err(MountMismatch::from_io_error(top))?;
    if has_access(&root, Path::new("."), AccessFlags::W_OK) {
        return Err(MountMismatch::new(top, MountProblem::Writable));
    }
    for HostPath { path, rule, node, .. } in host_paths {
        match (rule, node) {
            (PathRule::Hide, Some(node)) => sandbox.verify_path(path, Expectation::Masked(node))?,
            (PathRule::Hide, None) if has_access(&root, path.strip_prefix(top).unwrap_or(path), AccessFlags::X_OK) => {
                return Err(MountMismatch::new(path, MountProblem::NotHidden));
            }
            (PathRule::Hide, None) => {}
            _ => sandbox.verify_path(path, Expectation::Visible { node: *node, writable: *rule != PathRule::Read })?,
        }
    }
    let mut walk = Walk { sandbox, host_paths, tmpfs_directories: Vec::new() };
    walk.enter(&root, top)?;
    Ok(walk.tmpfs_directories.into_iter().map(|(_, path)| path).collect())
}

/// Goes through all that is not granted. That is little: the top level, and the ways to the host_paths.
struct Walk<'a> {
    sandbox: &'a SandboxRoot,
    host_paths: &'a [HostPath<'a>],
    tmpfs_directories: Vec<(u64, PathBuf)>,
}

impl Walk<'_> {
    fn enter(&mut self, directory: &File, path: &Path) -> Result<(), MountMismatch> {
        let listing = Dir::openat(directory, ".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        for entry in listing.map_err(MountMismatch::from_io_error(path))?.iter() {
            let entry = entry.map_err(MountMismatch::from_io_error(path))?;
            let name = Path::new(OsStr::from_bytes(entry.file_name().to_bytes()));
            let child = path.join(name);
            let is_known = self.host_paths.iter().any(|host_path| host_path.path == child)
                || FIREJAIL_PATHS.iter().any(|own| child == Path::new(own));
            if !is_known && name != Path::new(".") && name != Path::new("..") {
                self.visit(directory, name, child)?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, directory: &File, name: &Path, path: PathBuf) -> Result<(), MountMismatch> {
        let file = match self.sandbox.open_path(&path) {
            // A symlink leads to nothing that is not looked at anyway.
            Err(error) if matches!(error.raw_os_error(), Some(nix::libc::ELOOP | nix::libc::ENOENT)) => return Ok(()),
            found => found.map_err(MountMismatch::from_io_error(&path))?,
        };
        let metadata = file.metadata().map_err(MountMismatch::from_io_error(&path))?;
        let is_callers = metadata.uid() == geteuid().as_raw();
        let [can_read, can_write, can_enter] =
            [AccessFlags::R_OK, AccessFlags::W_OK, AccessFlags::X_OK].map(|access| has_access(directory, name, access));
        if !(is_callers || can_read || can_write || can_enter) {
            return Ok(());
        }
        if !is_private(&file, &metadata, &path) {
            return Err(MountMismatch::new(&path, MountProblem::NotGranted));
        }
        if !metadata.is_dir() {
            return Ok(());
        }
        if (is_callers || can_write) && !self.tmpfs_directories.iter().any(|(device, _)| *device == metadata.dev()) {
            self.tmpfs_directories.push((metadata.dev(), path.clone()));
        }
        self.enter(&file, &path)
    }
}

/// Whether `file` lies in a file system that was made for this sandbox.
fn is_private(file: &File, metadata: &Metadata, path: &Path) -> bool {
    fstatfs(file).is_ok_and(|kind| [TMPFS_MAGIC, DEVPTS_SUPER_MAGIC].contains(&kind.filesystem_type()))
        && !path.symlink_metadata().is_ok_and(|on_host| on_host.dev() == metadata.dev())
}

fn has_access(directory: &File, name: &Path, access: AccessFlags) -> bool {
    faccessat(directory, name, access, AtFlags::empty()).is_ok()
}
