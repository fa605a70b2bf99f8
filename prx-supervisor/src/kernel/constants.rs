//! The kernel's constants, under the kernel's names.
//!
//! The executable is built without Cargo, and so cannot link linux-raw-sys. The library is built for the same target,
//! and fails to compile if a value here differs from that crate's. Of two values, the second is AArch64's.
#![allow(non_upper_case_globals, reason = "these are the kernel's names")]

macro_rules! define_constants {
    ($module:ident, $type:ty: $($name:ident = $value:literal $(| $aarch64:literal)?,)*) => {
        $(pub const $name: $type = $(if cfg!(target_arch = "aarch64") { $aarch64 } else)? { $value };)*
        #[cfg(not(standalone))]
        const _: () = { $(assert!($name == linux_raw_sys::$module::$name);)* };
    };
}

define_constants! {
    general, u32:
    __NR_accept4 = 288 | 242, __NR_bind = 49 | 200, __NR_clock_gettime = 228 | 113, __NR_clone = 56 | 220,
    __NR_clone3 = 435, __NR_close = 3 | 57, __NR_close_range = 436, __NR_connect = 42 | 203, __NR_dup3 = 292 | 24,
    __NR_exit = 60 | 93, __NR_exit_group = 231 | 94, __NR_fcntl = 72 | 25, __NR_fsconfig = 431, __NR_fsmount = 432,
    __NR_fsopen = 430, __NR_fstatfs = 138 | 44, __NR_futex = 202 | 98, __NR_getdents64 = 217 | 61,
    __NR_getpeername = 52 | 205, __NR_getpgid = 121 | 155, __NR_getpid = 39 | 172, __NR_flistxattr = 196 | 13, __NR_getppid = 110 | 173,
    __NR_getsockname = 51 | 204,
    __NR_getsockopt = 55 | 209, __NR_ioctl = 16 | 29, __NR_ioprio_set = 251 | 30, __NR_kcmp = 312 | 272,
    __NR_kill = 62 | 129, __NR_listen = 50 | 201, __NR_madvise = 28 | 233, __NR_mmap = 9 | 222,
    __NR_mprotect = 10 | 226, __NR_msgctl = 71 | 187, __NR_openat = 257 | 56, __NR_pidfd_getfd = 438,
    __NR_pidfd_open = 434, __NR_ppoll = 271 | 73, __NR_prctl = 157 | 167, __NR_process_vm_readv = 310 | 270,
    __NR_read = 0 | 63, __NR_readlinkat = 267 | 78, __NR_recvmsg = 47 | 212, __NR_rt_sigaction = 13 | 134,
    __NR_rt_sigpending = 127 | 136, __NR_rt_sigprocmask = 14 | 135, __NR_sched_yield = 24 | 124, __NR_semctl = 66 | 191,
    __NR_sendmsg = 46 | 211, __NR_setpriority = 141 | 140, __NR_setsid = 112 | 157, __NR_shmctl = 31 | 195,
    __NR_shutdown = 48 | 210, __NR_signalfd4 = 289 | 74, __NR_socket = 41 | 198, __NR_statfs = 137 | 43,
    __NR_statx = 332 | 291, __NR_sysinfo = 99 | 179, __NR_wait4 = 61 | 260,
}

define_constants! {
    general, u32:
    AT_EMPTY_PATH = 0x1000, AT_SYMLINK_NOFOLLOW = 256, CLOCK_MONOTONIC = 1, CLONE_CHILD_CLEARTID = 0x200000,
    CLONE_FILES = 1024, CLONE_FS = 512, CLONE_SIGHAND = 2048, CLONE_THREAD = 0x10000, CLONE_VM = 256, FD_CLOEXEC = 1,
    FSMOUNT_CLOEXEC = 1, FSOPEN_CLOEXEC = 1, FUTEX_WAIT = 0, FUTEX_WAKE = 1, F_SETFD = 2, MADV_DONTNEED = 4,
    MAP_ANONYMOUS = 32, MAP_PRIVATE = 2, MAP_STACK = 0x20000, MOUNT_ATTR_NODEV = 4, MOUNT_ATTR_NOEXEC = 8,
    MOUNT_ATTR_NOSUID = 2, MOUNT_ATTR_RDONLY = 1, O_CLOEXEC = 0x80000, O_DIRECTORY = 0x10000 | 0x4000,
    O_NOFOLLOW = 0x20000 | 0x8000, O_NONBLOCK = 2048, O_PATH = 0x200000, O_RDONLY = 0, POLLIN = 1, PROT_NONE = 0,
    PROT_READ = 1, PROT_WRITE = 2, SIGCHLD = 17, SIGCONT = 18, SIGKILL = 9, SIGTERM = 15, SIG_SETMASK = 2,
    STATX_ATTR_MOUNT_ROOT = 0x2000, STATX_BASIC_STATS = 2047, STATX_MNT_ID = 0x1000, S_IFDIR = 0x4000, S_IFMT = 0xf000,
    S_IFREG = 0x8000, WNOHANG = 1, __WALL = 0x40000000, _NSIG = 64,
}

define_constants! {
    general, i32:
    AT_FDCWD = -100,
}

define_constants! {
    general, u64:
    CLONE_INTO_CGROUP = 0x200000000,
}

define_constants! {
    prctl, u32:
    PR_SET_CHILD_SUBREAPER = 36, PR_SET_DUMPABLE = 4, PR_SET_NAME = 15, PR_SET_PDEATHSIG = 1,
}

define_constants! {
    ptrace, u32:
    SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1,
}

define_constants! {
    net, u32:
    AF_INET = 2, AF_INET6 = 10, AF_UNIX = 1, IPV6_V6ONLY = 26, MSG_CMSG_CLOEXEC = 0x40000000, MSG_DONTWAIT = 64,
    MSG_NOSIGNAL = 0x4000, SCM_RIGHTS = 1, SHUT_RDWR = 2, SOCK_STREAM = 1, SOL_IPV6 = 41, SOL_SOCKET = 1,
    SO_ACCEPTCONN = 30,
}

define_constants! {
    errno, u32:
    EACCES = 13, EAGAIN = 11, ECHILD = 10, ECONNREFUSED = 111, EINPROGRESS = 115, EINTR = 4, EINVAL = 22,
    ENETUNREACH = 101, ENOBUFS = 105, ENOENT = 2, ENOTDIR = 20,
    EPERM = 1, EPIPE = 32, ESRCH = 3, ETIMEDOUT = 110,
}

// linux-raw-sys has none of these as a constant.
pub const FSCONFIG_CMD_CREATE: u32 = 6;
pub const KCMP_VM: u32 = 1;
pub const MSG_INFO: u32 = 12;
pub const SEM_INFO: u32 = 19;
pub const SHM_INFO: u32 = 14;
pub const SECCOMP_IOCTL_NOTIF_RECV: u32 = 0xc050_2100;
pub const SECCOMP_IOCTL_NOTIF_SEND: u32 = 0xc018_2101;
pub const SECCOMP_IOCTL_NOTIF_ID_VALID: u32 = 0x4008_2102;
