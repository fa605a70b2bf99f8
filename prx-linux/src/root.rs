//! Builds the sandbox's file system from the plan, and adds a Landlock rule for each path that is more than readable.
//! Without Landlock, each such path is a mount of its own and the rest is read-only.
//!
//! The new root is a tmpfs, mounted over the old one. Until the last step, absolute paths lead into the host's tree and
//! relative ones into the new.

use crate::batch::{Handle, MountAttributes, PathAt, SyscallBatch};
use crate::plan_files::{BatchTree, FileTree};
use crate::supervisor::SetupError;
use prx_core::plan::{Access, Entry, Node, Origin, Plan, What, is_within};
use prx_core::tool::Staging;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The devices that every sandbox has.
pub const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
/// The one writable directory in memory that is not in a plan.
pub const SHARED_MEMORY: &str = "/dev/shm";
/// The sandbox's pseudo-terminals.
pub const TERMINALS: &str = "/dev/pts";

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "/proc/self/fd/0"),
    ("dev/stdout", "/proc/self/fd/1"),
    ("dev/stderr", "/proc/self/fd/2"),
    ("dev/ptmx", "pts/ptmx"),
];

/// The directories that [`add_base_mounts`] creates.
const BASE_DIRECTORIES: [&str; 3] = ["/proc", "/dev", TERMINALS];

/// Capacity past the memory limit, so that a command which fills a tmpfs is seen to exceed the limit.
const TMPFS_SLACK_BYTES: u64 = 16 << 20;
/// What masks a hidden directory, and a hidden file.
const MASKS: [&str; 2] = ["dev/.hidden", "dev/null"];

/// What a Landlock rule allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Listing directories.
    List,
    /// Reading and running.
    Read,
    /// That, and connecting to sockets.
    ReadAndConnect,
    /// Using devices.
    Device,
    /// Everything but making devices.
    Write,
}

impl Right {
    /// What a command may do with the host's file that `entry` shows.
    pub fn from_entry(entry: &Entry) -> Self {
        match (&entry.what, entry.origin) {
            (What::Bind { writable: true, .. }, _) => Self::Write,
            (_, Origin::Granted) => Self::ReadAndConnect,
            _ => Self::Read,
        }
    }
}

/// Returns the kernel's bits for a right, on a directory or not.
pub type LandlockBits<'a> = &'a dyn Fn(Right, bool) -> u64;

/// A tmpfs, with its path inside.
type Tmpfs<'a> = (&'a Path, Handle);

/// The size of each of the sandbox's file systems in memory.
pub fn get_tmpfs_bytes(plan: &Plan) -> u64 {
    plan.limits.memory_bytes.min(1 << 50) + TMPFS_SLACK_BYTES
}

/// Adds [`add_base_mounts`] and [`add_plan_mounts`] for a sandbox without Landlock, and returns what the latter does.
pub fn add_all_mounts(batch: &mut SyscallBatch<'_>, plan: &Plan) -> Result<Vec<PathBuf>, SetupError> {
    add_base_mounts(batch, None);
    add_plan_mounts(batch, plan, None)
}

/// Adds the steps that are the same for every plan: the root, `/proc` and the devices. The supervisor must have mount
/// and PID namespaces of its own, and the right to mount in them. With `landlock`, it must hold a ruleset.
pub fn add_base_mounts(batch: &mut SyscallBatch<'_>, landlock: Option<LandlockBits<'_>>) {
    let at_cwd = |name| (Handle::CWD, Path::new(name));
    batch.label_host_steps("mount a file system");
    batch.make_mounts_private();
    let root = batch.create_mount("tmpfs", &[("mode", "755")], MountAttributes::WRITE);
    let _ = batch.count_as_memory(0, root);
    batch.attach_mount(root, at_cwd("/"));
    batch.change_directory(root);
    for directory in BASE_DIRECTORIES {
        batch.create_directory((root, strip_root(Path::new(directory))), 0o755);
    }

    batch.label_host_steps("mount /proc");
    // The command then sees only its own processes.
    let procfs = batch.create_mount("proc", &[("hidepid", "ptraceable")], MountAttributes::READ);
    batch.attach_mount(procfs, at_cwd("proc"));
    batch.close(procfs);

    batch.label_host_steps("mount devices");
    for device in DEVICES.map(Path::new) {
        batch.create_file((root, strip_root(device)));
        batch.bind_mount(device, strip_root(device));
        // Root owns the host's device files, and could change their mode.
        batch.restrict_mounts((root, strip_root(device)), MountAttributes { read_only: true, devices: true });
    }
    for (link, target) in DEVICE_LINKS {
        batch.create_symlink(at_cwd(link), Path::new(target));
    }
    let options = [("ptmxmode", "0666"), ("mode", "0620"), ("max", "256")];
    let terminals = batch.create_mount("devpts", &options, MountAttributes { read_only: false, devices: true });
    batch.attach_mount(terminals, at_cwd("dev/pts"));
    batch.close(terminals);
    if let Some(get_bits) = landlock {
        batch.add_landlock_rule(root, get_bits(Right::Read, true));
        let devices = batch.open_path(at_cwd("dev"), false);
        batch.add_landlock_rule(devices, get_bits(Right::Device, true));
        batch.close(devices);
    }
}

/// Adds the plan's mounts and changes the root, in the batch of [`add_base_mounts`] or a later one. Returns the file
/// systems of the sandbox's own that a command can change.
pub fn add_plan_mounts(
    batch: &mut SyscallBatch<'_>,
    plan: &Plan,
    landlock: Option<LandlockBits<'_>>,
) -> Result<Vec<PathBuf>, SetupError> {
    let root = (Path::new("/"), Handle::CWD);
    let directories = BASE_DIRECTORIES.into_iter().map(PathBuf::from).collect();
    let mut builder = RootBuilder { batch, plan, landlock, tmpfs_mounts: vec![root], directories, masks: [None, None] };
    builder.batch.label_steps("limit the size of", root.0);
    builder.batch.resize_tmpfs(get_tmpfs_bytes(plan));
    builder.add_writable_directory(root, Path::new(SHARED_MEMORY))?;
    plan.entries.iter().try_for_each(|entry| builder.add_entry(entry))?;
    if plan.staging.is_none() {
        for entry in plan.entries.iter().filter(|entry| matches!(entry.what, What::Pin(_))) {
            builder.add_rename_guard(entry);
        }
    }
    let mut private_trees = vec![PathBuf::from(TERMINALS)];
    let RootBuilder { batch, tmpfs_mounts, .. } = builder;
    for (path, tmpfs) in tmpfs_mounts {
        if is_read_only_ancestor(plan, path) || (path == root.0 && landlock.is_none()) {
            batch.label_steps("remove write access to", path);
            batch.make_mount_read_only(to_empty_path(tmpfs));
        } else {
            private_trees.push(path.to_owned());
        }
    }
    batch.label_host_steps("change the root directory");
    batch.change_root();
    Ok(private_trees)
}

fn is_plain_system_bind(plan: &Plan, entry: &Entry) -> bool {
    entry.origin == Origin::System && matches!(entry.what, What::Bind { .. }) && plan.mount_above(entry).is_none()
}

fn is_read_only_ancestor(plan: &Plan, path: &Path) -> bool {
    plan.read_only_ancestors.iter().any(|ancestor| ancestor == path)
}

fn to_empty_path(handle: Handle) -> PathAt<'static> {
    (handle, Path::new(""))
}

fn strip_root(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

struct RootBuilder<'a, 'fd> {
    batch: &'a mut SyscallBatch<'fd>,
    plan: &'a Plan,
    landlock: Option<LandlockBits<'a>>,
    /// The root is the first.
    tmpfs_mounts: Vec<Tmpfs<'a>>,
    /// The directories that have been created in them.
    directories: HashSet<PathBuf>,
    /// For a directory and for a file: a mask that is mounted already, and can be copied in one call.
    masks: [Option<PathBuf>; 2],
}

impl<'a> RootBuilder<'a, '_> {
    fn add_entry(&mut self, entry: &'a Entry) -> Result<(), SetupError> {
        self.batch.label_steps(if matches!(entry.what, What::Hidden(_)) { "hide" } else { "show" }, &entry.path);
        match (&entry.what, self.find_enclosing_tmpfs(entry)) {
            // No command can write along the paths of the system's directories, so symlinks may be followed.
            (What::Bind { source, .. }, Some(tmpfs)) if is_plain_system_bind(self.plan, entry) => {
                let mount_point = self.create_in_tmpfs(tmpfs, &entry.path, &entry.what);
                self.batch.bind_mount(source, strip_root(&entry.path));
                self.batch.restrict_mounts(mount_point, MountAttributes::READ);
            }
            (What::Bind { source, writable, node }, _) => self.add_bind(entry, source, *writable, node),
            (What::Hidden(node), _) => self.add_mask(entry, node),
            (What::Pin(node), _) if self.plan.staging.is_some() => {
                let directory = self.batch.open_path((Handle::CWD, strip_root(&entry.path)), node.is_symlink());
                self.mount_on_itself(directory);
            }
            (What::Memory, Some(tmpfs)) if self.plan.is_read_only_ancestor(entry) => {
                self.add_read_only_ancestor(tmpfs, entry)?;
            }
            (What::Memory, Some(tmpfs)) => self.add_writable_directory(tmpfs, &entry.path)?,
            (What::Memory, None) => {
                let tmpfs = self.create_tmpfs(&entry.path)?;
                self.attach_at_entry(tmpfs, entry, true, false);
                if !self.plan.is_read_only_ancestor(entry) {
                    self.add_rule(tmpfs, Right::Write, true);
                }
            }
            (What::Folder | What::Symlink(_) | What::File(_), Some(tmpfs)) => {
                self.create_in_tmpfs(tmpfs, &entry.path, &entry.what);
            }
            (What::Folder, None) => self.batch.try_create_directory(strip_root(&entry.path)),
            (What::Pin(_) | What::Symlink(_) | What::File(_), _) => {}
        }
        Ok(())
    }

    fn create_tmpfs(&mut self, path: &'a Path) -> Result<Handle, SetupError> {
        let options = [("size", &*get_tmpfs_bytes(self.plan).to_string()), ("mode", "755")];
        let tmpfs = self.batch.create_mount("tmpfs", &options, MountAttributes::WRITE);
        if !self.batch.count_as_memory(self.tmpfs_mounts.len(), tmpfs) {
            let source = std::io::Error::other("too many private directories lie inside granted ones");
            return Err(SetupError { operation: format!("make {path:?}"), is_host_refusal: false, source });
        }
        self.tmpfs_mounts.push((path, tmpfs));
        Ok(tmpfs)
    }

    /// Creates an empty directory that the command can write.
    fn add_writable_directory(&mut self, enclosing: Tmpfs<'a>, path: &'a Path) -> Result<(), SetupError> {
        let directory = self.create_in_tmpfs(enclosing, path, &What::Memory);
        if self.landlock.is_some() && !is_read_only_ancestor(self.plan, enclosing.0) {
            let directory = self.batch.open_path(directory, false);
            self.add_rule(directory, Right::Write, true);
            self.batch.close(directory);
        } else {
            let tmpfs = self.create_tmpfs(path)?;
            self.batch.attach_mount(tmpfs, directory);
            self.add_rule(tmpfs, Right::Write, true);
        }
        Ok(())
    }

    /// Adds a directory above the workspace. Landlock's write rules are inherited, so inside a writable directory it
    /// needs a mount of its own, which is made read-only at the end. In the root it needs none.
    fn add_read_only_ancestor(&mut self, enclosing: Tmpfs<'a>, entry: &'a Entry) -> Result<(), SetupError> {
        let mount_point = self.create_in_tmpfs(enclosing, &entry.path, &entry.what);
        if self.plan.mount_above(entry).is_some() || entry.path.starts_with(SHARED_MEMORY) {
            let tmpfs = self.create_tmpfs(&entry.path)?;
            self.batch.attach_mount(tmpfs, mount_point);
        }
        Ok(())
    }

    fn add_bind(&mut self, entry: &'a Entry, source: &Path, writable: bool, node: &Node) {
        let mount = match &self.plan.staging {
            Some(staging) if writable && entry.path == self.plan.workspace => self.create_overlay(staging),
            _ => {
                let source = self.batch.open_path((Handle::CWD, source), false);
                let mount = self.batch.copy_mounts(to_empty_path(source));
                self.batch.close(source);
                let attributes = if writable { MountAttributes::WRITE } else { MountAttributes::READ };
                self.batch.restrict_mounts(to_empty_path(mount), attributes);
                mount
            }
        };
        self.attach_at_entry(mount, entry, node.is_dir(), false);
        if Right::from_entry(entry) != Right::Read {
            self.add_rule(mount, Right::from_entry(entry), node.is_dir());
        }
        self.batch.close(mount);
    }

    /// The layers are named by descriptor, so that no path needs escaping and no symlink is followed.
    fn create_overlay(&mut self, staging: &Staging) -> Handle {
        self.batch.label_steps("mount a copy-on-write view of", &self.plan.workspace);
        let layers = [(&self.plan.workspace, 61), (&staging.upper, 62), (&staging.work, 63)].map(|(path, fd)| {
            let layer = self.batch.open_path((Handle::CWD, path), false);
            self.batch.move_descriptor(layer, fd)
        });
        // Without `volatile`, each unmount would flush the whole disk.
        let options = [
            ("lowerdir", "/proc/self/fd/61"),
            ("upperdir", "/proc/self/fd/62"),
            ("workdir", "/proc/self/fd/63"),
            ("userxattr", ""),
            ("volatile", ""),
        ];
        let overlay = self.batch.create_mount("overlay", &options, MountAttributes::WRITE);
        for layer in layers {
            self.batch.close(layer);
        }
        overlay
    }

    /// A directory is masked by one that cannot be entered, and anything else by a device that cannot be opened.
    fn add_mask(&mut self, entry: &'a Entry, node: &Node) {
        let kind = usize::from(!node.is_dir());
        let is_in_system = self.plan.mount_above(entry).is_some_and(|above| is_plain_system_bind(self.plan, above));
        if let Some(mask) = self.masks[kind].as_ref().filter(|_| is_in_system && !node.is_symlink()) {
            return self.batch.bind_mount(mask, strip_root(&entry.path));
        }
        let source = (Handle::CWD, Path::new(MASKS[kind]));
        if node.is_dir() && self.directories.insert(source.1.to_owned()) {
            self.batch.create_directory(source, 0);
        }
        let mask = self.batch.copy_mounts(source);
        self.batch.restrict_mounts(to_empty_path(mask), MountAttributes::READ);
        self.attach_at_entry(mask, entry, node.is_dir(), node.is_symlink());
        self.batch.close(mask);
        if is_in_system {
            self.masks[kind] = Some(strip_root(&entry.path).to_owned());
        }
    }

    /// A directory on which anything is mounted, anywhere in the namespace, cannot be renamed. Mounting in the host's
    /// tree, which the command never sees, does that without a boundary that files cannot be renamed across.
    fn add_rename_guard(&mut self, entry: &Entry) {
        self.batch.label_steps("pin", &entry.path);
        let directory = self.batch.open_path((Handle::CWD, &entry.path), false);
        self.mount_on_itself(directory);
    }

    fn mount_on_itself(&mut self, directory: Handle) {
        let copy = self.batch.copy_mounts(to_empty_path(directory));
        self.batch.attach_mount(copy, to_empty_path(directory));
        self.batch.close(copy);
        self.batch.close(directory);
    }

    fn attach_at_entry(&mut self, mount: Handle, entry: &'a Entry, is_dir: bool, is_symlink: bool) {
        if let Some(tmpfs) = self.find_enclosing_tmpfs(entry) {
            let mount_point = self.create_in_tmpfs(tmpfs, &entry.path, &entry.what);
            return self.batch.attach_mount(mount, mount_point);
        }
        let target = match self.plan.mount_above(entry).filter(|above| above.access() == Access::Private) {
            Some(persistent) => self.create_persistent_mount_point(persistent, &entry.path, is_dir),
            None => self.batch.open_path((Handle::CWD, strip_root(&entry.path)), is_symlink),
        };
        self.batch.attach_mount(mount, to_empty_path(target));
        self.batch.close(target);
    }

    /// The tmpfs that `entry` lies directly in, if it does.
    fn find_enclosing_tmpfs(&self, entry: &Entry) -> Option<Tmpfs<'a>> {
        let is_in_memory = self.plan.mount_above(entry).is_none_or(|above| above.what == What::Memory);
        self.tmpfs_mounts.iter().rev().find(|(path, _)| is_within(&entry.path, path)).copied().filter(|_| is_in_memory)
    }

    fn create_in_tmpfs(&mut self, (root, tmpfs): Tmpfs<'a>, path: &'a Path, what: &What) -> PathAt<'a> {
        let existing_directories = &mut self.directories;
        let mut tree = BatchTree { batch: self.batch, root: (root, Some(tmpfs)), existing_directories };
        let Ok(()) = tree.create_entry(path, what);
        tree.resolve(path)
    }

    /// Creates and opens a mount point in a directory that persists between calls, whatever commands have left there.
    fn create_persistent_mount_point(&mut self, persistent: &Entry, path: &Path, is_dir: bool) -> Handle {
        let mut current = self.batch.open_path((Handle::CWD, strip_root(&persistent.path)), false);
        let mut names = path.strip_prefix(&persistent.path).unwrap_or(path).iter().map(Path::new).peekable();
        while let Some(name) = names.next() {
            if is_dir || names.peek().is_some() {
                self.batch.ignore_errors(|batch| batch.remove_file((current, name)));
                self.batch.create_directory((current, name), 0o755);
            } else {
                self.batch.create_file((current, name));
            }
            self.batch.tolerate_error(libc::EEXIST);
            let next = self.batch.open_path((current, name), false);
            self.batch.close(std::mem::replace(&mut current, next));
        }
        current
    }

    fn add_rule(&mut self, file: Handle, right: Right, is_dir: bool) {
        if let Some(get_bits) = self.landlock {
            self.batch.add_landlock_rule(file, get_bits(right, is_dir));
        }
    }
}
