//! Creates a plan's own directories, files, symlinks and mount points, on the host or through a supervisor.

use crate::batch::{Handle, PathAt, SyscallBatch};
use prx_core::plan::{Entry, Plan, What, is_within};
use std::collections::HashSet;
use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// A tree in which entries are created. Paths are those inside the sandbox.
pub trait FileTree {
    /// Why a file cannot be created.
    type Error;

    /// Creates a directory and those above it, unless they exist.
    fn create_directories(&mut self, path: &Path) -> Result<(), Self::Error>;

    /// Creates a file, or replaces its content.
    fn write_file(&mut self, path: &Path, content: &str) -> Result<(), Self::Error>;

    /// Creates a symlink.
    fn create_symlink(&mut self, path: &Path, target: &Path) -> Result<(), Self::Error>;

    /// Creates what the plan has at `path`. For a mount, that is its mount point.
    fn create_entry(&mut self, path: &Path, what: &What) -> Result<(), Self::Error> {
        if let Some(parent) = path.parent() {
            self.create_directories(parent)?;
        }
        match what {
            What::Symlink(target) => self.create_symlink(path, target),
            What::File(content) => self.write_file(path, content),
            What::Bind { node, .. } | What::Hidden(node) if !node.is_dir() => self.write_file(path, ""),
            _ => self.create_directories(path),
        }
    }
}

/// A host directory that stands for a directory of the sandbox, and that no command has had access to.
pub struct HostTree<'a> {
    /// The directory's path inside the sandbox.
    pub inside: &'a Path,
    /// Its path on the host.
    pub outside: &'a Path,
}

impl HostTree<'_> {
    fn to_host_path(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(self.outside.join(path.strip_prefix(self.inside).map_err(io::Error::other)?))
    }
}

impl FileTree for HostTree<'_> {
    type Error = io::Error;

    fn create_directories(&mut self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.to_host_path(path)?)
    }

    fn write_file(&mut self, path: &Path, content: &str) -> io::Result<()> {
        fs::write(self.to_host_path(path)?, content)
    }

    fn create_symlink(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        symlink(target, self.to_host_path(path)?)
    }
}

/// A file system in memory that no command has had access to, as a batch reaches it.
pub struct BatchTree<'a, 'fd> {
    /// The batch that takes the steps.
    pub batch: &'a mut SyscallBatch<'fd>,
    /// The path inside of an existing directory, and a handle on it. With `None`, paths are used as they are.
    pub root: (&'a Path, Option<Handle>),
    /// The directories that earlier steps have created.
    pub existing_directories: &'a mut HashSet<PathBuf>,
}

impl BatchTree<'_, '_> {
    /// `path` relative to the root's handle.
    pub fn resolve<'p>(&self, path: &'p Path) -> PathAt<'p> {
        match self.root {
            (root, Some(handle)) => (handle, path.strip_prefix(root).unwrap_or(path)),
            (_, None) => (Handle::CWD, path),
        }
    }
}

impl FileTree for BatchTree<'_, '_> {
    type Error = Infallible;

    fn create_directories(&mut self, path: &Path) -> Result<(), Infallible> {
        let is_missing =
            |directory: &&Path| !is_within(self.root.0, directory) && !self.existing_directories.contains(*directory);
        let missing: Vec<&Path> = path.ancestors().take_while(is_missing).collect();
        for directory in missing.into_iter().rev() {
            self.existing_directories.insert(directory.to_owned());
            self.batch.create_directory(self.resolve(directory), 0o755);
            // The program that made the sandbox has created those above its mounts.
            self.batch.tolerate_error(libc::EEXIST);
        }
        Ok(())
    }

    fn write_file(&mut self, path: &Path, content: &str) -> Result<(), Infallible> {
        if content.is_empty() {
            self.batch.create_file(self.resolve(path));
            self.batch.tolerate_error(libc::EEXIST);
        } else {
            self.batch.write_file(self.resolve(path), content);
        }
        Ok(())
    }

    fn create_symlink(&mut self, path: &Path, target: &Path) -> Result<(), Infallible> {
        self.batch.create_symlink(self.resolve(path), target);
        Ok(())
    }
}

/// Whether `entry` is a directory, file or symlink in a writable file system in memory.
pub fn is_private_file(plan: &Plan, entry: &Entry) -> bool {
    matches!(entry.what, What::Folder | What::File(_) | What::Symlink(_))
        && plan.mount_above(entry).is_some_and(|above| above.what == What::Memory && !plan.is_read_only_ancestor(above))
}

/// For a sandbox whose mounts another program has made: adds the steps that create each
/// [private file](is_private_file), and the plan's directories in persistent ones.
pub fn populate_directories(batch: &mut SyscallBatch<'_>, plan: &Plan) {
    let existing_directories = &mut HashSet::new();
    for entry in &plan.entries {
        let Some(above) = plan.mount_above(entry) else { continue };
        if is_private_file(plan, entry) {
            batch.label_steps("create", &entry.path);
            let mut tree = BatchTree { batch, root: (&above.path, None), existing_directories };
            let Ok(()) = tree.create_entry(&entry.path, &entry.what);
        } else if entry.what == What::Folder && above.what != What::Memory {
            batch.try_create_directory(&entry.path);
        }
    }
}

/// The host path of what a sandbox with mounts has at `path`.
pub(crate) fn find_host_path(plan: &Plan, path: &Path) -> PathBuf {
    let mount = plan.entries.iter().rev().find(|entry| entry.is_mount() && is_within(path, &entry.path));
    match mount.map(|mount| (&mount.what, path.strip_prefix(&mount.path))) {
        Some((What::Bind { source, .. }, Ok(relative))) => source.iter().chain(relative).collect(),
        _ => path.to_owned(),
    }
}
