//! Steps that open, create and mount files.

use super::builder::{Handle, SyscallBatch, number};
use prx_supervisor::protocol::{DescriptorSlot, MAX_MEMORY_DIRECTORIES};
use std::path::Path;

/// A name in an open directory. The empty name is the open file itself.
pub type PathAt<'a> = (Handle, &'a Path);

/// What a mount forbids. Every mount ignores setuid bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MountAttributes {
    /// Nothing in it can be changed.
    pub read_only: bool,
    /// Devices in it can be opened.
    pub devices: bool,
}

impl MountAttributes {
    /// Files to read.
    pub const READ: Self = Self { read_only: true, devices: false };
    /// Files to read and write.
    pub const WRITE: Self = Self { read_only: false, devices: false };

    fn to_bits(self) -> u64 {
        let read_only = if self.read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
        libc::MOUNT_ATTR_NOSUID | read_only | if self.devices { 0 } else { libc::MOUNT_ATTR_NODEV }
    }
}

const FSCONFIG_SET_FLAG: u8 = 0;
const FSCONFIG_SET_STRING: u8 = 1;
const FSCONFIG_CMD_CREATE: u8 = 6;
const CLOSE_ON_EXEC: u8 = 1;

impl SyscallBatch<'_> {
    /// Opens a path as a handle, following no symlink on the way. If `is_symlink`, that is opened itself.
    pub fn open_path(&mut self, (directory, name): PathAt<'_>, is_symlink: bool) -> Handle {
        let flags = libc::O_PATH | libc::O_CLOEXEC | if is_symlink { libc::O_NOFOLLOW } else { 0 };
        let (name, how) =
            (self.add_string(name), self.add_words(&[flags.unsigned_abs().into(), 0, libc::RESOLVE_NO_SYMLINKS]));
        Handle(self.add_syscall(libc::SYS_openat2, &[directory.0, name, how, number(24)]))
    }

    /// Opens a file or directory for reading.
    pub fn open(&mut self, path: PathAt<'_>) -> Handle {
        self.open_with_flags(path, libc::O_RDONLY)
    }

    fn open_with_flags(&mut self, (directory, name): PathAt<'_>, flags: libc::c_int) -> Handle {
        let name = self.add_string(name);
        Handle(self.add_syscall(libc::SYS_openat, &[directory.0, name, number(flags | libc::O_CLOEXEC), number(0o644)]))
    }

    /// Writes to a file, which is created if it is missing.
    pub fn write_file(&mut self, path: PathAt<'_>, content: &str) {
        let file = self.open_with_flags(path, libc::O_WRONLY | libc::O_CREAT | libc::O_NOFOLLOW);
        let data = self.add_bytes(content.as_bytes());
        self.add_syscall(libc::SYS_write, &[file.0, data, number(content.len() as u64)]);
        self.close(file);
    }

    /// Sets the permission bits that new files do not get.
    pub fn set_umask(&mut self, mask: u32) {
        self.add_syscall(libc::SYS_umask, &[number(mask)]);
    }

    /// Creates a directory.
    pub fn create_directory(&mut self, (directory, name): PathAt<'_>, mode: u32) {
        let name = self.add_string(name);
        self.add_syscall(libc::SYS_mkdirat, &[directory.0, name, number(mode)]);
    }

    /// Creates a directory if that can be done without following a symlink. No failure ends the batch.
    pub fn try_create_directory(&mut self, path: &Path) {
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name()) {
            self.ignore_errors(|batch| {
                let parent = batch.open_path((Handle::CWD, parent), false);
                batch.create_directory((parent, Path::new(name)), 0o755);
                batch.close(parent);
            });
        }
    }

    /// Creates an empty file.
    pub fn create_file(&mut self, (directory, name): PathAt<'_>) {
        let name = self.add_string(name);
        self.add_syscall(libc::SYS_mknodat, &[directory.0, name, number(libc::S_IFREG | 0o600)]);
    }

    /// Creates a symlink.
    pub fn create_symlink(&mut self, (directory, name): PathAt<'_>, target: &Path) {
        let (target, name) = (self.add_string(target), self.add_string(name));
        self.add_syscall(libc::SYS_symlinkat, &[target, directory.0, name]);
    }

    /// Removes what lies at a path, unless that is a directory.
    pub fn remove_file(&mut self, (directory, name): PathAt<'_>) {
        let name = self.add_string(name);
        self.add_syscall(libc::SYS_unlinkat, &[directory.0, name]);
    }

    /// Moves a descriptor to the number `fd`, by which `/proc/self/fd` can name it.
    pub fn move_descriptor(&mut self, handle: Handle, fd: u8) -> Handle {
        let moved = self.add_syscall(libc::SYS_dup3, &[handle.0, number(fd), number(libc::O_CLOEXEC)]);
        self.close(handle);
        Handle(moved)
    }

    /// Creates a file system that is not attached anywhere yet. An option with an empty value is a flag.
    pub fn create_mount(&mut self, kind: &str, options: &[(&str, &str)], attributes: MountAttributes) -> Handle {
        let kind = self.add_string(kind);
        let context = self.add_syscall(libc::SYS_fsopen, &[kind, number(CLOSE_ON_EXEC)]);
        for (key, value) in options {
            let key = self.add_string(key);
            let (command, value) = match *value {
                "" => (FSCONFIG_SET_FLAG, number(0)),
                value => (FSCONFIG_SET_STRING, self.add_string(value)),
            };
            self.add_syscall(libc::SYS_fsconfig, &[context, number(command), key, value]);
        }
        self.add_syscall(libc::SYS_fsconfig, &[context, number(FSCONFIG_CMD_CREATE)]);
        let mount =
            self.add_syscall(libc::SYS_fsmount, &[context, number(CLOSE_ON_EXEC), number(attributes.to_bits())]);
        self.close(Handle(context));
        Handle(mount)
    }

    /// Copies the mounts at and beneath a path. The copy is not attached anywhere yet.
    pub fn copy_mounts(&mut self, (directory, name): PathAt<'_>) -> Handle {
        let flags =
            libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (libc::AT_RECURSIVE | libc::AT_EMPTY_PATH).unsigned_abs();
        let name = self.add_string(name);
        Handle(self.add_syscall(libc::SYS_open_tree, &[directory.0, name, number(flags)]))
    }

    /// Adds restrictions to the mounts at and beneath a path.
    pub fn restrict_mounts(&mut self, path: PathAt<'_>, attributes: MountAttributes) {
        self.change_mounts(path, libc::AT_RECURSIVE, [attributes.to_bits(), 0, 0, 0]);
    }

    /// Sets the size of the file system in memory that the working directory is the top of.
    pub fn resize_tmpfs(&mut self, bytes: u64) {
        let (here, options) = (self.add_string("."), self.add_string(format!("size={bytes}")));
        let flags = libc::MS_REMOUNT | libc::MS_NOSUID | libc::MS_NODEV;
        self.add_syscall(libc::SYS_mount, &[number(0), here, number(0), number(flags), options]);
    }

    /// Makes one mount read-only, and not those beneath it.
    pub fn make_mount_read_only(&mut self, path: PathAt<'_>) {
        self.change_mounts(path, 0, [libc::MOUNT_ATTR_RDONLY, 0, 0, 0]);
    }

    /// Stops later mounts of the host from appearing in this namespace.
    pub fn make_mounts_private(&mut self) {
        self.change_mounts((Handle::CWD, Path::new("/")), libc::AT_RECURSIVE, [0, 0, libc::MS_PRIVATE, 0]);
    }

    fn change_mounts(&mut self, (directory, name): PathAt<'_>, flags: libc::c_int, change: [u64; 4]) {
        let (name, change) = (self.add_string(name), self.add_words(&change));
        self.add_syscall(
            libc::SYS_mount_setattr,
            &[directory.0, name, number(flags | libc::AT_EMPTY_PATH), change, number(32)],
        );
    }

    /// Attaches a mount.
    pub fn attach_mount(&mut self, mount: Handle, (directory, name): PathAt<'_>) {
        let (nothing, name) = (self.add_string(""), self.add_string(name));
        let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
        self.add_syscall(libc::SYS_move_mount, &[mount.0, nothing, directory.0, name, number(flags)]);
    }

    /// Copies mounts in one call. It follows symlinks, so no command may be able to write along either path.
    pub fn bind_mount(&mut self, source: &Path, target: &Path) {
        let (source, target) = (self.add_string(source), self.add_string(target));
        self.add_syscall(libc::SYS_mount, &[source, target, number(0), number(libc::MS_BIND | libc::MS_REC)]);
    }

    /// Makes an open directory the working directory.
    pub fn change_directory(&mut self, directory: Handle) {
        self.add_syscall(libc::SYS_fchdir, &[directory.0]);
    }

    /// Makes the working directory the root.
    pub fn change_root(&mut self) {
        let here = self.add_string(".");
        self.add_syscall(libc::SYS_chroot, &[here]);
    }

    /// Counts the file system of `directory` towards the memory limit. False if there are too many already.
    /// `index` numbers these directories from zero, and the handle must stay open.
    #[must_use]
    pub fn count_as_memory(&mut self, index: usize, directory: Handle) -> bool {
        let index = u8::try_from(index).ok().filter(|&index| index < MAX_MEMORY_DIRECTORIES);
        index.map(|index| self.store_descriptor(DescriptorSlot::MemoryDirectory { index }, directory)).is_some()
    }

    /// Gives the supervisor the sandbox's POSIX message queues: their mount at `mount_point`, or else a new one. After
    /// a failure it has none.
    pub(crate) fn store_message_queues(&mut self, mount_point: Option<&Path>) {
        self.ignore_errors(|batch| {
            let queues = match mount_point {
                Some(path) => batch.open_path((Handle::CWD, path), false),
                None => batch.create_mount("mqueue", &[], MountAttributes::READ),
            };
            batch.store_descriptor(DescriptorSlot::MessageQueues, queues);
        });
    }
}
