//! Facts about the host, each found by asking the kernel.

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::utsname::uname;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

pub(crate) const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// The kernel's major and minor version.
pub fn get_kernel_version() -> (u32, u32) {
    let release = uname().map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default();
    let mut numbers =
        release.split(|character: char| !character.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The size of a memory page.
pub(crate) fn get_page_bytes() -> u64 {
    // SAFETY: the call takes no address. Linux always supplies this entry.
    unsafe { libc::getauxval(libc::AT_PAGESZ) }
}

/// The soft and hard `RLIMIT_NOFILE` from before [`raise_descriptor_limit`].
pub(crate) static ORIGINAL_DESCRIPTOR_LIMIT: OnceLock<(u64, u64)> = OnceLock::new();

/// Raises this process's soft `RLIMIT_NOFILE` towards `descriptor_count`. Commands still get the original limit, since
/// programs that use `select` fail above 1024.
pub fn raise_descriptor_limit(descriptor_count: u64) -> io::Result<()> {
    let (soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ORIGINAL_DESCRIPTOR_LIMIT.get_or_init(|| (soft_limit, hard_limit));
    Ok(setrlimit(Resource::RLIMIT_NOFILE, soft_limit.max(descriptor_count.min(hard_limit)), hard_limit)?)
}

/// Fixes the sizes at which glibc's allocator returns memory to the kernel. By default it raises them to the largest
/// block freed so far, after which a server's heap fragments: 18 MB after 20,000 calls, against 9 MB with these values.
pub fn fix_allocator_thresholds() {
    #[cfg(target_env = "gnu")]
    for (parameter, threshold_bytes) in [(libc::M_MMAP_THRESHOLD, 384 << 10), (libc::M_TRIM_THRESHOLD, 768 << 10)] {
        // SAFETY: no argument is an address.
        unsafe { libc::mallopt(parameter, threshold_bytes) };
    }
}

/// The version of Landlock that the kernel offers.
pub fn get_landlock_abi() -> io::Result<i32> {
    const LANDLOCK_CREATE_RULESET_VERSION: usize = 1;
    // SAFETY: with this flag, the call takes no address.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, LANDLOCK_CREATE_RULESET_VERSION) };
    i32::try_from(Errno::result(abi)?).map_err(io::Error::other)
}

/// Checks that a supervisor with no PID namespace can find the command's processes. The error says why not.
pub fn check_process_listing() -> Result<(), &'static str> {
    if fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
        return Err("/proc is missing or belongs to another PID namespace; mount this namespace's /proc");
    }
    if !Path::new("/proc/thread-self/children").exists() {
        return Err("the kernel cannot list a process's children; use one built with CONFIG_PROC_CHILDREN");
    }
    Ok(())
}

/// Checks that the broker can take hold of a command's sockets. The error says why not.
pub fn check_socket_access() -> Result<(), &'static str> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim().parse().is_ok_and(|scope: u8| scope > 1) {
        return Err("kernel.yama.ptrace_scope is above 1; set it to 1");
    }
    // A call that is allowed gets as far as finding that there is no such descriptor.
    // SAFETY: no argument is an address.
    match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_getfd, -1, 0, 0) }) {
        Err(Errno::EBADF) => Ok(()),
        _ => {
            Err("this container forbids pidfd_getfd; give it CAP_SYS_PTRACE, or a seccomp profile that allows the call")
        }
    }
}

/// Whether this process has every capability in `mask`.
pub fn has_capabilities(mask: u32) -> bool {
    let (mut header, mut sets) = ([CAPABILITY_VERSION_3, 0], [0_u32; 6]);
    // SAFETY: both arrays have the sizes that this version of the call takes.
    let result = unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) };
    result == 0 && sets[0] & mask == mask
}

/// Has a statically linked C library look names up by itself, in files and DNS. Otherwise it would load the host's
/// plug-ins, which are made for the host's own copy of the library. Call it before any thread starts.
#[cfg(target_env = "gnu")]
pub fn use_builtin_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, services: *const libc::c_char) -> libc::c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")] {
        // SAFETY: both names end in NUL.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Whether this process ignores `signal`.
pub fn ignores_signal(signal: i32) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the old one, and all zeros are a valid one too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
