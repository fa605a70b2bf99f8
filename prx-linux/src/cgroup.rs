//! A cgroup for one command, where one is delegated. The kernel then holds the limits between the supervisor's samples.

use crate::batch::SyscallBatch;
use crate::supervisor::Supervisor;
use nix::errno::Errno;
use prx_core::limits::Limits;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const ROOT: &str = "/sys/fs/cgroup";
const PREFIX: &str = "prx-";
/// An empty cgroup that is older than this was left by a killed prx.
const ABANDONED_AGE: Duration = Duration::from_secs(60);

/// A cgroup that is removed when dropped.
#[derive(Debug)]
pub struct Cgroup {
    path: PathBuf,
    directory: File,
}

impl Cgroup {
    /// Whether this process may make cgroups that limit memory and tasks.
    pub fn is_available() -> bool {
        find_parent().is_some()
    }

    /// Creates a cgroup with these limits, and has `supervisor` start its next command's process there. It must come
    /// before any batch is delegated to that process. `None` where no cgroup can be had.
    pub fn attach(supervisor: &mut Supervisor, limits: &Limits) -> Option<Self> {
        let cgroup = Self::create(limits)?;
        let mut batch = SyscallBatch::default();
        batch.start_in_cgroup(cgroup.directory.as_fd());
        supervisor.run_batch(batch);
        Some(cgroup)
    }

    fn create(limits: &Limits) -> Option<Self> {
        static CREATED_COUNT: AtomicU64 = AtomicU64::new(0);
        let path = find_parent()?.join(format!(
            "{PREFIX}{}-{}",
            std::process::id(),
            CREATED_COUNT.fetch_add(1, Ordering::Relaxed)
        ));
        fs::create_dir(&path).ok()?;
        let cgroup = Self { directory: File::open(&path).ok()?, path };
        let set = |name: &str, value: u64| fs::write(cgroup.path.join(name), value.to_string()).ok();
        set("memory.max", limits.memory_bytes)?;
        set("memory.oom.group", 1)?;
        // A little past the limit, so that the supervisor sees it exceeded and says so.
        set("pids.max", u64::from(limits.tasks()) + 64)?;
        // The file is missing on a host without swap.
        let _ = set("memory.swap.max", 0);
        Some(cgroup)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // An unused sandbox's process may still be on its way out.
        for _ in 0..50 {
            match fs::remove_dir(&self.path) {
                Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                _ => break,
            }
        }
    }
}

/// A cgroup that holds processes can have no limited children, unless it is the root. So a service manager that
/// delegates one puts the service in a child of it, and marks it.
fn find_parent() -> Option<&'static Path> {
    static PARENT: OnceLock<Option<PathBuf>> = OnceLock::new();
    let find = || {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new(ROOT).join(membership.strip_prefix("0::/")?.trim_end());
        let parent =
            if own == Path::new(ROOT) { own } else { own.parent().filter(|above| is_delegated(above))?.to_owned() };
        let controllers = fs::read_to_string(parent.join("cgroup.subtree_control")).ok()?;
        let has = |name| controllers.split_whitespace().any(|controller| controller == name);
        // SAFETY: with no arguments to read, the call can only fail.
        let has_clone3 =
            Errno::result(unsafe { libc::syscall(libc::SYS_clone3, 0_usize, 0_usize) }) == Err(Errno::EINVAL);
        let may_join = nix::unistd::access(&parent.join("cgroup.procs"), nix::unistd::AccessFlags::W_OK).is_ok();
        (has("memory") && has("pids") && has_clone3 && may_join)
            .then_some(parent)
            .inspect(|parent| remove_abandoned(parent))
    };
    PARENT.get_or_init(find).as_deref()
}

fn is_delegated(cgroup: &Path) -> bool {
    let Ok(path) = std::ffi::CString::new(cgroup.as_os_str().as_encoded_bytes()) else { return false };
    // SAFETY: both names end in NUL, and with a size of zero nothing is written.
    unsafe { libc::getxattr(path.as_ptr(), c"user.delegate".as_ptr(), std::ptr::null_mut(), 0) > 0 }
}

/// The kernel refuses to remove one that holds a process.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let owner = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split('-').next()?.parse::<u32>().ok());
        let is_old = || {
            entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|made| made.elapsed().is_ok_and(|age| age > ABANDONED_AGE))
        };
        if owner.is_some_and(|pid| !Path::new(&format!("/proc/{pid}")).exists() || is_old()) {
            let _ = fs::remove_dir(entry.path());
        }
    }
}
