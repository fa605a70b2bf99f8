//! Decides whether a sandbox can take another command.
//!
//! New namespaces and mounts cost several times a command's own start, and most commands leave nothing in them. So the
//! supervisor serializes all that a command could leave behind before the first one, and again after each. If the
//! bytes differ, it exits and prx builds a new sandbox. Nothing is cleaned up, so nothing can be cleaned up wrongly.
//!
//! The comparison stops at the first difference, so it never walks a tree or opens a file that a command has made.
//! File times move in ticks and a write through a mapping may change none, so names and contents are compared too.

use crate::kernel::constants::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, EINVAL, ENOBUFS, O_NOFOLLOW, O_NONBLOCK};
use crate::kernel::constants::{ENOENT, ENOTDIR, S_IFDIR, S_IFMT, S_IFREG, SIGCHLD};
use crate::kernel::syscalls::{Fd, FileStatus, count_ipc_objects, get_pending_signals, to_signal_set};
use crate::kernel::{Errno, Result};
use crate::process_tree::ProcessTree;
use crate::procfs::ShortPath;
use crate::protocol::{CommandSettings, DescriptorSlot, PathListSlot};
use crate::shared_state::{SpinLock, get_descriptor, iter_paths};
use core::ffi::CStr;

/// A sandbox with deeper private directories, or a larger snapshot, is not reused.
const MAX_DEPTH: usize = 32;
static SNAPSHOT_BYTES: SpinLock<[u8; 256 << 10]> = SpinLock::new([0; _]);

/// The sandbox's state before its first command.
pub struct Snapshot {
    byte_count: usize,
}

impl Snapshot {
    pub fn capture(settings: &CommandSettings, tree: &mut ProcessTree) -> Result<Self> {
        serialize_sandbox(Mode::Capture, settings, tree).map(|byte_count| Self { byte_count })
    }

    pub fn matches(&self, settings: &CommandSettings, tree: &mut ProcessTree) -> bool {
        serialize_sandbox(Mode::Compare, settings, tree) == Ok(self.byte_count)
    }
}

#[derive(Clone, Copy)]
enum Mode {
    Capture,
    Compare,
}

/// Returns the size of the serialization. In [`Mode::Compare`], a difference is an error.
fn serialize_sandbox(mode: Mode, settings: &CommandSettings, tree: &mut ProcessTree) -> Result<usize> {
    SNAPSHOT_BYTES.with_lock(|buffer| {
        let mut serializer = Serializer { mode, buffer, offset: 0 };
        for path in iter_paths(PathListSlot::PrivateTrees) {
            serializer.add_tree(AT_FDCWD, path)?;
        }
        for path in iter_paths(PathListSlot::PersistentDirectories) {
            if let Some(status) = serializer.add_outcome(FileStatus::read(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW))? {
                serializer.add_identity(&status)?;
            }
        }
        if settings.has_own_ipc {
            match get_descriptor(DescriptorSlot::MessageQueues) {
                Some(queues) => serializer.add_tree(queues, c".")?,
                None if lacks_message_queues(tree)? => {}
                None => return Err(Errno(EINVAL)),
            }
            serializer.add_numbers(&count_ipc_objects().map(u64::from))?;
        }
        if settings.has_own_network {
            // Any packet can leave a socket in TIME_WAIT, which keeps its port from the next command.
            serializer.add_content(&tree.get_procfs()?.open_file(ShortPath::EMPTY.push_str("self/net/dev"))?)?;
        }
        // Signals that a command has queued for the supervisor count against the next command's limit.
        serializer.add_numbers(&[get_pending_signals()? & !to_signal_set(SIGCHLD)])?;
        Ok(serializer.offset)
    })
}

/// Whether a required mount is gone. The kernel detaches a mount when the host removes its mount point,
/// which can happen at any time while the sandbox is idle.
pub fn has_detached_mount() -> bool {
    let is_detached = |path| match FileStatus::read(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW) {
        Ok(status) => !status.is_mount_root(),
        Err(Errno(errno)) => errno == ENOENT || errno == ENOTDIR,
    };
    iter_paths(PathListSlot::RequiredMounts).any(is_detached)
}

/// Whether the kernel is built without POSIX message queues.
fn lacks_message_queues(tree: &mut ProcessTree) -> Result<bool> {
    Ok(matches!(tree.get_procfs()?.open_file(ShortPath::EMPTY.push_str("sys/fs/mqueue")), Err(Errno(ENOENT))))
}

struct Serializer<'a> {
    mode: Mode,
    buffer: &'a mut [u8],
    offset: usize,
}

impl Serializer<'_> {
    fn add_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let stored = self.buffer.get_mut(self.offset..).and_then(|rest| rest.get_mut(..bytes.len()));
        match (self.mode, stored.ok_or(Errno(ENOBUFS))?) {
            (Mode::Capture, stored) => stored.iter_mut().zip(bytes).for_each(|(target, byte)| *target = *byte),
            (Mode::Compare, stored) if stored == bytes => {}
            (Mode::Compare, _) => return Err(Errno(EINVAL)),
        }
        self.offset += bytes.len();
        Ok(())
    }

    fn add_numbers(&mut self, numbers: &[u64]) -> Result<()> {
        numbers.iter().try_for_each(|number| self.add_bytes(&number.to_ne_bytes()))
    }

    /// Adds the errno of a system call, and returns its value if it has one.
    fn add_outcome<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        self.add_bytes(&outcome.as_ref().err().map_or(0, |errno| errno.0).to_ne_bytes())?;
        Ok(outcome.ok())
    }

    fn add_identity(&mut self, status: &FileStatus) -> Result<()> {
        self.add_numbers(&[status.mount_id, status.device, status.inode])
    }

    fn add_attributes(&mut self, status: &FileStatus) -> Result<()> {
        let [user, group] = status.owner.map(u64::from);
        self.add_numbers(&[status.mode.into(), user, group, status.link_count.into(), status.size, status.attributes])?;
        self.add_numbers(&status.change_time)?;
        self.add_numbers(&status.modification_time)
    }

    fn add_content(&mut self, file: &Fd) -> Result<()> {
        let mut chunk = [0; 1024];
        while let length @ 1.. = file.read(&mut chunk)? {
            self.add_bytes(chunk.get(..length).unwrap_or_default())?;
        }
        Ok(())
    }

    fn add_tree(&mut self, directory: i32, path: &CStr) -> Result<()> {
        let status = FileStatus::read(directory, path, AT_SYMLINK_NOFOLLOW)?;
        self.add_identity(&status)?;
        self.add_file(directory, path, &status, 0)
    }

    fn add_file(&mut self, directory: i32, name: &CStr, status: &FileStatus, depth: usize) -> Result<()> {
        self.add_attributes(status)?;
        match u32::from(status.mode) & S_IFMT {
            S_IFDIR if depth == MAX_DEPTH => Err(Errno(ENOBUFS)),
            // A directory that nobody may read is a mask, whose mode is among its attributes.
            S_IFDIR if status.mode & 0o777 == 0 => Ok(()),
            kind @ (S_IFDIR | S_IFREG) => {
                let file = Fd::open(directory, name, O_NOFOLLOW | O_NONBLOCK)?;
                self.add_numbers(&[file.get_attribute_list_bytes().unwrap_or(0) as u64])?;
                if kind == S_IFDIR { self.add_entries(&file, depth) } else { self.add_content(&file) }
            }
            _ => Ok(()),
        }
    }

    fn add_entries(&mut self, directory: &Fd, depth: usize) -> Result<()> {
        directory.for_each_entry(|name| {
            self.add_bytes(name.to_bytes_with_nul())?;
            if matches!(name.to_bytes(), b"." | b"..") {
                return Ok(());
            }
            let status = FileStatus::read(directory.0, name, AT_SYMLINK_NOFOLLOW)?;
            self.add_identity(&status)?;
            // A mount shows the host's files, or is listed as a private tree itself.
            if status.is_mount_root() {
                return Ok(());
            }
            self.add_file(directory.0, name, &status, depth + 1)
        })
    }
}
