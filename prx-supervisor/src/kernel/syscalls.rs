//! Safe wrappers of the system calls that the supervisor makes itself.

use super::arch::{Errno, IntoRegister, Result};
#[allow(clippy::wildcard_imports, reason = "this module is their main user")]
use super::constants::*;
use core::ffi::CStr;
use core::sync::atomic::AtomicU32;

/// Makes a system call that takes no address.
macro_rules! numeric_syscall {
    ($number:expr $(, $argument:expr)*) => {
        $crate::kernel::syscalls::make_numeric_syscall($number, [$($crate::kernel::IntoRegister::into_register($argument)),*])
    };
}
pub(crate) use numeric_syscall;

/// For [`numeric_syscall`], which no caller uses for a system call that takes an address.
pub fn make_numeric_syscall<const N: usize>(number: u32, arguments: [usize; N]) -> Result {
    // SAFETY: no argument is an address.
    unsafe { super::arch::make_syscall(number, arguments) }
}

/// Checks that a structure has the size of its counterpart in linux-raw-sys.
macro_rules! assert_kernel_layout {
    ($own:ty, $module:ident::$kernel:ident) => {
        #[cfg(not(standalone))]
        const _: () = assert!(size_of::<$own>() == size_of::<linux_raw_sys::$module::$kernel>());
    };
}
pub(crate) use assert_kernel_layout;

/// Narrows a return value that is a descriptor or a process id.
pub fn narrow<T: TryFrom<usize>>(value: usize) -> Result<T> {
    T::try_from(value).map_err(|_| Errno(EINVAL))
}

/// A descriptor that closes when dropped.
pub struct Fd(pub i32);

impl Fd {
    /// Takes ownership of the descriptor that a system call returned.
    pub fn from_result(result: Result) -> Result<Self> {
        result.and_then(narrow).map(Self)
    }

    pub fn open(directory: i32, path: &CStr, flags: u32) -> Result<Self> {
        // SAFETY: `path` ends in NUL.
        Self::from_result(unsafe { syscall!(__NR_openat, directory, path, flags | O_CLOEXEC) })
    }

    pub fn read(&self, buffer: &mut [u8]) -> Result {
        let length = buffer.len();
        // SAFETY: the kernel writes at most `length` bytes.
        unsafe { syscall!(__NR_read, self.0, buffer, length) }
    }

    /// The size of the list of the file's extended attributes, which include its ACLs.
    pub fn get_attribute_list_bytes(&self) -> Result {
        numeric_syscall!(__NR_flistxattr, self.0)
    }

    /// Calls `visit` with each name in this directory, `.` and `..` included, up to its first error.
    pub fn for_each_entry(&self, mut visit: impl FnMut(&CStr) -> Result<()>) -> Result<()> {
        /// The offsets of `d_reclen` and `d_name` in `struct linux_dirent64`.
        const LENGTH_OFFSET: usize = 16;
        const NAME_OFFSET: usize = 19;
        let mut buffer = [0_u8; 2048];
        loop {
            // SAFETY: the kernel writes at most the buffer's length.
            let length = unsafe { syscall!(__NR_getdents64, self.0, &mut buffer, size_of_val(&buffer)) }?;
            if length == 0 {
                return Ok(());
            }
            let mut rest = buffer.get(..length).unwrap_or_default();
            while let Some(&entry_length) = rest.get(LENGTH_OFFSET..).and_then(<[u8]>::first_chunk)
                && let Some((entry, after)) = rest.split_at_checked(u16::from_ne_bytes(entry_length).into())
                && let Some(name) = entry.get(NAME_OFFSET..).and_then(to_c_str)
            {
                visit(name)?;
                rest = after;
            }
        }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        let _ = numeric_syscall!(__NR_close, self.0);
    }
}

/// `bytes` up to the first NUL. `CStr::from_bytes_until_nul` would link a panic path.
pub fn to_c_str(bytes: &[u8]) -> Option<&CStr> {
    let with_nul = bytes.get(..=bytes.iter().position(|&byte| byte == 0)?)?;
    // SAFETY: the slice ends at its first NUL.
    Some(unsafe { CStr::from_bytes_with_nul_unchecked(with_nul) })
}

pub fn read_link<'a>(directory: i32, path: &CStr, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let capacity = buffer.len();
    // SAFETY: `path` ends in NUL, and the kernel writes at most `capacity` bytes.
    let length = unsafe { syscall!(__NR_readlinkat, directory, path, &mut *buffer, capacity) }?;
    buffer.get(..length).ok_or(Errno(EINVAL))
}

/// `struct statx`.
#[derive(Default)]
#[repr(C)]
pub struct FileStatus {
    mask_and_block_size: [u32; 2],
    pub attributes: u64,
    pub link_count: u32,
    pub owner: [u32; 2],
    pub mode: u16,
    pub inode: u64,
    pub size: u64,
    /// In units of 512 bytes.
    pub block_count: u64,
    attributes_mask: u64,
    access_and_birth_times: [u64; 4],
    pub change_time: [u64; 2],
    pub modification_time: [u64; 2],
    represented_device: u64,
    pub device: u64,
    pub mount_id: u64,
    unused: [u64; 13],
}
assert_kernel_layout!(FileStatus, general::statx);

impl FileStatus {
    /// An empty `path` means `directory` itself.
    pub fn read(directory: i32, path: &CStr, flags: u32) -> Result<Self> {
        let (mut status, fields) = (Self::default(), STATX_BASIC_STATS | STATX_MNT_ID);
        // SAFETY: `path` ends in NUL, and `status` has the kernel's layout.
        unsafe { syscall!(__NR_statx, directory, path, flags | AT_EMPTY_PATH, fields, &mut status) }?;
        Ok(status)
    }

    pub fn is_mount_root(&self) -> bool {
        self.attributes & u64::from(STATX_ATTR_MOUNT_ROOT) != 0
    }
}

/// The capacity of a file system.
#[derive(Clone, Copy)]
pub struct FileSystemUsage {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// `free_bytes` less the blocks that only root may use.
    pub available_bytes: u64,
    pub total_inodes: u64,
    pub free_inodes: u64,
}

type RawFileSystemUsage = [u64; 15];
assert_kernel_layout!(RawFileSystemUsage, general::statfs);

impl FileSystemUsage {
    pub fn read_at_path(path: &CStr) -> Result<Self> {
        let mut raw = RawFileSystemUsage::default();
        // SAFETY: `path` ends in NUL, and `raw` has the size of the kernel's structure.
        unsafe { syscall!(__NR_statfs, path, &mut raw) }.map(|_| Self::from_raw(raw))
    }

    pub fn read_at_fd(fd: i32) -> Result<Self> {
        let mut raw = RawFileSystemUsage::default();
        // SAFETY: `raw` has the size of the kernel's structure.
        unsafe { syscall!(__NR_fstatfs, fd, &mut raw) }.map(|_| Self::from_raw(raw))
    }

    fn from_raw(raw: RawFileSystemUsage) -> Self {
        let [_, block_bytes, blocks, free_blocks, available_blocks, total_inodes, free_inodes, ..] = raw;
        let [total_bytes, free_bytes, available_bytes] =
            [blocks, free_blocks, available_blocks].map(|block_count| block_count.saturating_mul(block_bytes));
        Self { total_bytes, free_bytes, available_bytes, total_inodes, free_inodes }
    }
}

/// `struct pollfd`.
#[repr(C)]
pub struct PollFd {
    fd: i32,
    requested_events: u16,
    returned_events: u16,
}

impl PollFd {
    /// Waits for `fd` to be readable. `None` is never ready.
    pub fn new(fd: Option<i32>) -> Self {
        Self { fd: fd.unwrap_or(-1), requested_events: u16::try_from(POLLIN).unwrap_or(0), returned_events: 0 }
    }

    /// Whether it is readable, hung up or in error.
    pub fn is_ready(&self) -> bool {
        self.returned_events != 0
    }

    pub fn is_readable(&self) -> bool {
        u32::from(self.returned_events) & POLLIN != 0
    }
}

fn to_timespec(micros: u64) -> [u64; 2] {
    [micros / 1_000_000, micros % 1_000_000 * 1000]
}

pub fn poll(fds: &mut [PollFd], timeout_micros: Option<u64>) -> Result {
    let (mut timeout, count) = (timeout_micros.map(to_timespec), fds.len());
    // SAFETY: both addresses are of live values with the kernel's layout.
    unsafe { syscall!(__NR_ppoll, fds, count, timeout.as_mut().map_or(0, IntoRegister::into_register)) }
}

/// The monotonic clock, in microseconds.
pub fn get_time_micros() -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: `time` has the layout of a timespec.
    let _ = unsafe { syscall!(__NR_clock_gettime, CLOCK_MONOTONIC, &mut time) };
    time[0] * 1_000_000 + time[1] / 1000
}

/// Sleeps while `word` holds `value`. It can return early.
pub fn wait_on_futex(word: &AtomicU32, value: u32, timeout_micros: Option<u64>) -> Result {
    let timeout = timeout_micros.map(to_timespec);
    // SAFETY: `word` is a live, aligned 32-bit value, and the timeout is a timespec or null.
    unsafe { syscall!(__NR_futex, word, FUTEX_WAIT, value, timeout.as_ref().map_or(0, IntoRegister::into_register)) }
}

pub fn wake_futex(word: &AtomicU32) {
    // SAFETY: `word` is a live, aligned 32-bit value.
    let _ = unsafe { syscall!(__NR_futex, word, FUTEX_WAKE, 1) };
}

/// `target` is a process, a negated process group, or -1 for all processes.
pub fn send_signal(target: i32, signal: u32) -> Result {
    numeric_syscall!(__NR_kill, target, signal)
}

pub fn get_own_pid() -> u32 {
    numeric_syscall!(__NR_getpid).and_then(narrow).unwrap_or(0)
}

/// The set that holds only `signal`.
pub const fn to_signal_set(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// Blocks every signal, and gives each its default disposition for the commands to inherit.
pub fn block_and_reset_signals() {
    // SAFETY: the set is eight bytes long, and zeros are a sigaction with the default disposition.
    unsafe {
        let _ = syscall!(__NR_rt_sigprocmask, SIG_SETMASK, &u64::MAX, 0, size_of::<u64>());
        for signal in 1..=_NSIG {
            let _ = syscall!(__NR_rt_sigaction, signal, &[0_usize; 4], 0, size_of::<u64>());
        }
    }
}

pub fn get_pending_signals() -> Result<u64> {
    let mut signals = 0_u64;
    // SAFETY: the set is eight bytes long.
    unsafe { syscall!(__NR_rt_sigpending, &mut signals, size_of::<u64>()) }.map(|_| signals)
}

/// `struct rusage`.
#[derive(Default, Clone, Copy)]
#[repr(C)]
pub struct ResourceUsage {
    cpu_times: [u64; 4],
    pub peak_resident_kib: u64,
    unused: [u64; 13],
}
assert_kernel_layout!(ResourceUsage, general::rusage);

/// A child that has exited.
#[derive(Clone, Copy)]
pub struct ReapedChild {
    pub pid: u32,
    pub wait_status: i32,
    pub usage: ResourceUsage,
}

/// Reaps one child if any has exited. `ECHILD` if there is no child.
pub fn reap_child() -> Result<Option<ReapedChild>> {
    let (mut wait_status, mut usage) = (0_i32, ResourceUsage::default());
    // SAFETY: both addresses are of live values with the kernel's layout.
    let pid = narrow(unsafe { syscall!(__NR_wait4, -1, &mut wait_status, WNOHANG | __WALL, &mut usage) }?)?;
    Ok((pid != 0).then_some(ReapedChild { pid, wait_status, usage }))
}

/// `struct shm_info`.
#[derive(Default)]
#[repr(C)]
pub struct SharedMemoryUsage {
    pub segment_count: u32,
    total_pages: u64,
    pub resident_pages: u64,
    pub swapped_pages: u64,
    unused: [u64; 2],
}

impl SharedMemoryUsage {
    /// The System V segments of this IPC namespace.
    pub fn read() -> Self {
        let mut usage = Self::default();
        // SAFETY: `usage` has the kernel's layout.
        let _ = unsafe { syscall!(__NR_shmctl, 0, SHM_INFO, &mut usage) };
        usage
    }
}

/// How many System V segments, semaphore sets and message queues this IPC namespace holds.
pub fn count_ipc_objects() -> [u32; 3] {
    // `struct seminfo` and `struct msginfo`, whose counts are `semusz` and `msgpool`.
    let (mut semaphores, mut queues) = ([0_u32; 10], [0_u32; 8]);
    // SAFETY: the arrays have the sizes of those structures.
    unsafe {
        let _ = syscall!(__NR_semctl, 0, 0, SEM_INFO, &mut semaphores);
        let _ = syscall!(__NR_msgctl, 0, MSG_INFO, &mut queues);
    }
    [SharedMemoryUsage::read().segment_count, semaphores[7], queues[0]]
}

pub fn exit_process(code: u32) -> ! {
    loop {
        let _ = numeric_syscall!(__NR_exit_group, code);
    }
}

pub fn exit_thread() -> ! {
    loop {
        let _ = numeric_syscall!(__NR_exit, 0);
    }
}
